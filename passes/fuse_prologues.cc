#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEPROLOGUES
#include "passes/passes.h.inc"

namespace {

// Moves the producer of `value` to the start of the prologue, and so on upwards, for as long as
// nothing else needs what they make.
void Absorb(mlir::Value value, mlir::Block& prologue) {
  mlir::Operation* producer = value.getDefiningOp();
  if (producer == nullptr || !producer->hasTrait<graph::RowLocal>() || !value.hasOneUse()) return;
  producer->moveBefore(&prologue.front());
  for (const mlir::Value operand : producer->getOperands()) Absorb(operand, prologue);
}

struct FusePrologues : impl::FuseProloguesBase<FusePrologues> {
  void runOnOperation() override {
    for (graph::MatmulOp matmul : Collect<graph::MatmulOp>(getOperation())) FuseMatmul(matmul, {});
    for (kernel::FusedMatmulOp matmul : Collect<kernel::FusedMatmulOp>(getOperation())) {
      Absorb(matmul.input(), matmul.getPrologue().front());
    }
  }
};

}  // namespace
}  // namespace lathe
