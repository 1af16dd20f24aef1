#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEEPILOGUES
#include "passes/passes.h.inc"

namespace {

// The later ops that can run on a matmul's products while those are still in the cache.
llvm::SmallVector<mlir::Operation*> FindEpilogue(graph::MatmulOp matmul) {
  llvm::DenseSet<mlir::Value> inside(matmul.result_begin(), matmul.result_end());
  const auto is_inside = [&](mlir::Value value) { return inside.contains(value); };
  const auto can_move = [&](mlir::OpOperand& operand) {
    const mlir::Value value = operand.get();
    if (!is_inside(value)) return IsAvailable(value, matmul);
    // A task holds only some columns, which must be the ones that it writes.
    return value.hasOneUse() && (operand.getOperandNumber() == 0 ||
                                 mlir::isa<graph::AddOp, graph::MulOp>(operand.getOwner()));
  };
  llvm::SmallVector<mlir::Operation*> epilogue;
  for (mlir::Operation* op = matmul->getNextNode(); op != nullptr; op = op->getNextNode()) {
    if (op->hasTrait<graph::ColumnLocal>() && llvm::any_of(op->getOperands(), is_inside) &&
        llvm::all_of(op->getOpOperands(), can_move)) {
      epilogue.push_back(op);
      inside.insert(op->getResult(0));
    }
  }
  return epilogue;
}

struct FuseEpilogues : impl::FuseEpiloguesBase<FuseEpilogues> {
  void runOnOperation() override {
    for (graph::MatmulOp matmul : Collect<graph::MatmulOp>(getOperation())) {
      FuseMatmul(matmul, FindEpilogue(matmul));
    }
  }
};

}  // namespace
}  // namespace lathe
