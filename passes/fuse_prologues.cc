#include <set>

#include "ir/op_order.h"
#include "llvm/ADT/SetVector.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEPROLOGUES
#include "passes/passes.h.inc"

namespace {

// The matmul, with the prologue's `kept` values as further results for those who read them later.
void Keep(kernel::FusedMatmulOp matmul, mlir::ValueRange kept) {
  llvm::SmallVector<mlir::Type> types(matmul.getResultTypes());
  llvm::append_range(types, kept.getTypes());
  mlir::OpBuilder builder(matmul);
  auto keeping = kernel::FusedMatmulOp::create(builder, matmul.getLoc(), types, matmul.getWeights(),
                                               matmul.getIds(), matmul.getExact());
  keeping.getPrologue().takeBody(matmul.getPrologue());
  keeping.getEpilogue().takeBody(matmul.getEpilogue());
  mlir::Operation& yield = keeping.getPrologue().front().back();
  yield.insertOperands(yield.getNumOperands(), kept);
  for (auto [inner, outer] : llvm::zip(kept, keeping.getResults().take_back(kept.size()))) {
    inner.replaceUsesWithIf(
        outer, [&](mlir::OpOperand& use) { return !keeping->isAncestor(use.getOwner()); });
  }
  matmul->replaceAllUsesWith(keeping.getResults().drop_back(kept.size()));
  matmul.erase();
}

// Moves the input's producer into the prologue, and so on upwards. What later kernels need too,
// such as a residual, costs the prologue one more store and no launch of its own.
void Absorb(kernel::FusedMatmulOp matmul) {
  mlir::Block& prologue = matmul.getPrologue().front();
  const auto later = [](mlir::Operation* a, mlir::Operation* b) { return Precedes(b, a); };
  std::set<mlir::Operation*, decltype(later)> candidates;
  llvm::SetVector<mlir::Operation*> absorbed;
  const auto absorb = [&](mlir::Operation* op) {
    absorbed.insert(op);
    for (const mlir::Value operand : op->getOperands()) {
      mlir::Operation* producer = operand.getDefiningOp();
      if (producer != nullptr && producer->getBlock() == matmul->getBlock() &&
          producer->hasTrait<graph::RowLocal>()) {
        candidates.insert(producer);
      }
    }
  };
  const auto inside = [&](mlir::Operation* user) { return absorbed.contains(user); };
  const auto inside_or_after = [&](mlir::Operation* user) {
    return inside(user) || later(matmul->getBlock()->findAncestorOpInBlock(*user), matmul);
  };

  llvm::SmallVector<mlir::Value> kept;
  absorb(&prologue.back());
  while (!candidates.empty()) {
    mlir::Operation* op = candidates.extract(candidates.begin()).value();
    if (!llvm::all_of(op->getUsers(), inside)) {
      if (HasSlots(matmul) || op->getResult(0).getType() != matmul.input().getType() ||
          !llvm::all_of(op->getUsers(), inside_or_after)) {
        continue;
      }
      kept.push_back(op->getResult(0));
    }
    absorb(op);
  }
  for (mlir::Operation* op : llvm::drop_begin(absorbed)) op->moveBefore(&prologue.front());
  if (!kept.empty()) Keep(matmul, kept);
}

struct FusePrologues : impl::FuseProloguesBase<FusePrologues> {
  void runOnOperation() override {
    for (graph::MatmulOp matmul : Collect<graph::MatmulOp>(getOperation())) FuseMatmul(matmul, {});
    llvm::for_each(Collect<kernel::FusedMatmulOp>(getOperation()), Absorb);
  }
};

}  // namespace
}  // namespace lathe
