#include "ir/origin.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/IRMapping.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_OUTLINEKERNELS
#include "passes/passes.h.inc"

namespace {

// The kernel's ops in the order in which they run, such as rms_norm_mul_matmul_q4_0_silu.
std::string Describe(mlir::Operation* core) {
  llvm::SetVector<llvm::StringRef> words;
  const auto add_ops = [&](mlir::Region& region) {
    for (mlir::Operation& op : region.front().without_terminator()) {
      words.insert(op.getName().stripDialect());
    }
  };
  if (auto rows = mlir::dyn_cast<kernel::FusedRowsOp>(core)) {
    add_ops(rows.getCode());
    return llvm::join(words, "_");
  }
  auto matmul = mlir::dyn_cast<kernel::FusedMatmulOp>(core);
  if (matmul) add_ops(matmul.getPrologue());
  words.insert(core->getName().stripDialect());
  for (const mlir::Type type : core->getOperandTypes()) {
    if (auto weight = mlir::dyn_cast<graph::WeightType>(type)) words.insert(weight.getFormatName());
  }
  if (matmul) add_ops(matmul.getEpilogue());
  std::string name = llvm::join(words, "_");
  std::ranges::replace(name, '-', '_');
  return name;
}

void Outline(mlir::Operation* op, mlir::Operation* caller, mlir::SymbolTable& symbols) {
  const mlir::Location location = WholeLocation(op);
  mlir::OpBuilder builder(op->getContext());
  auto define = kernel::DefineOp::create(builder, location, Describe(op), kernel::ScheduleAttr(),
                                         op->getAttrOfType<mlir::StringAttr>(kernel::kArithmetic),
                                         /*workspace=*/0, kernel::DeviceOf(op));
  op->removeAttr(kernel::kArithmetic);
  op->removeAttr(kernel::kDevice);
  symbols.insert(define, caller->getIterator());

  const llvm::SmallVector<mlir::Value> inputs = kernel::UsedValues(op);
  mlir::Block* body = builder.createBlock(&define.getCode());
  mlir::IRMapping arguments;
  for (const mlir::Value input : inputs) {
    arguments.map(input, body->addArgument(input.getType(), location));
  }
  kernel::YieldOp::create(builder, location, builder.clone(*op, arguments)->getResults());

  builder.setInsertionPoint(op);
  op->replaceAllUsesWith(
      kernel::CallOp::create(builder, location, op->getResultTypes(), define.getSymName(), inputs));
  op->erase();
}

struct OutlineKernels : impl::OutlineKernelsBase<OutlineKernels> {
  void runOnOperation() override {
    mlir::SymbolTable symbols(getOperation());
    const auto functions = Collect<mlir::func::FuncOp>(getOperation());
    for (mlir::func::FuncOp function : functions) {
      for (mlir::Operation& op : llvm::make_early_inc_range(function.getOps())) {
        if (IsResource(&op) || graph::IsTask(&op) ||
            mlir::isa<kernel::CallOp, mlir::func::ReturnOp>(op))
          continue;
        Outline(&op, functions.front(), symbols);
      }
    }
  }
};

}  // namespace
}  // namespace lathe
