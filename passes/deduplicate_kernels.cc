#include "ir/decisions.h"
#include "ir/origin.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_DEDUPLICATEKERNELS
#include "passes/passes.h.inc"

namespace {

bool SameKernel(kernel::DefineOp a, kernel::DefineOp b) {
  return a.getScheduleAttr() == b.getScheduleAttr() && a.getWorkspace() == b.getWorkspace() &&
         a.getDevice() == b.getDevice() && a.getArithmeticAttr() == b.getArithmeticAttr() &&
         mlir::OperationEquivalence::isRegionEquivalentTo(
             &a.getCode(), &b.getCode(), mlir::OperationEquivalence::IgnoreLocations);
}

// Each op of a shared kernel stands for that op in all the equal ones.
void ShareLocations(kernel::DefineOp shared, llvm::ArrayRef<kernel::DefineOp> equals) {
  const auto ops = Collect<mlir::Operation*>(shared);
  std::vector<llvm::SmallVector<mlir::Location>> locations(ops.size());
  for (kernel::DefineOp equal : equals) {
    size_t index = 0;
    equal->walk([&](mlir::Operation* op) { locations[index++].push_back(op->getLoc()); });
  }
  for (const auto& [op, all] : llvm::zip(ops, locations)) op->setLoc(JoinLocations(all));
}

// Layers repeat, so compile time follows the number of distinct kernels and not the model's depth.
struct DeduplicateKernels : impl::DeduplicateKernelsBase<DeduplicateKernels> {
  void runOnOperation() override {
    const auto kernels = Collect<kernel::DefineOp>(getOperation());
    std::vector<llvm::SmallVector<kernel::DefineOp>> distinct;
    for (kernel::DefineOp define : kernels) {
      const auto equals =
          llvm::find_if(distinct, [&](const auto& group) { return SameKernel(define, group[0]); });
      (equals == distinct.end() ? distinct.emplace_back() : *equals).push_back(define);
    }
    llvm::DenseMap<llvm::StringRef, llvm::StringRef> twins;
    for (auto& equals : distinct) {
      ShareLocations(equals[0], equals);
      for (kernel::DefineOp twin : llvm::drop_begin(equals)) {
        twins[twin.getSymName()] = equals[0].getSymName();
        twin.erase();
      }
    }
    getOperation().walk([&](kernel::CallOp call) {
      call.setCallee(twins.lookup_or(call.getCallee(), call.getCallee()));
    });
    Record(getOperation(), {"kernels", Cat(distinct.size(), " for ", kernels.size(), " launches"),
                            "equal kernels are compiled once"});
  }
};

}  // namespace
}  // namespace lathe
