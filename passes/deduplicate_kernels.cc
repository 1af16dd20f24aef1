#include "ir/decisions.h"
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

// Layers repeat, so compile time follows the number of distinct kernels and not the model's depth.
struct DeduplicateKernels : impl::DeduplicateKernelsBase<DeduplicateKernels> {
  void runOnOperation() override {
    const auto kernels = Collect<kernel::DefineOp>(getOperation());
    llvm::SmallVector<kernel::DefineOp> distinct;
    llvm::DenseMap<llvm::StringRef, llvm::StringRef> twins;
    for (kernel::DefineOp define : kernels) {
      auto* twin = llvm::find_if(distinct, std::bind_front(SameKernel, define));
      if (twin == distinct.end()) {
        distinct.push_back(define);
      } else {
        twins[define.getSymName()] = twin->getSymName();
        define.erase();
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
