#include "ir/decisions.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEATTENTION
#include "passes/passes.h.inc"

namespace {

// A value that anything else reads must be computed in full, so it ends the match.
template <typename Op>
Op PrivateProducer(mlir::Value value) {
  return value.hasOneUse() ? value.getDefiningOp<Op>() : nullptr;
}

bool Fuse(graph::MixOp mix) {
  auto softmax = PrivateProducer<graph::SoftmaxOp>(mix.getShares());
  auto mask = softmax ? PrivateProducer<graph::MaskOp>(softmax.getInput()) : nullptr;
  if (!mask) return false;
  auto scale = PrivateProducer<graph::ScaleOp>(mask.getInput());
  auto scores = PrivateProducer<graph::ScoresOp>(scale ? scale.getInput() : mask.getInput());
  if (!scores || scores.getPositions() != mix.getPositions() ||
      mask.getPositions() != mix.getPositions() || scores.getQueries().getType() != mix.getType() ||
      graph::Width(scores.getKeys()) != graph::Width(mix.getValues())) {
    return false;
  }
  mlir::OpBuilder builder(mix);
  mix.replaceAllUsesWith(
      kernel::AttentionOp::create(builder, mix.getLoc(), mix.getType(), scores.getQueries(),
                                  scores.getKeys(), mix.getValues(), mix.getPositions(),
                                  scale ? scale.getFactor() : llvm::APFloat(1.0F), mask.getWindow())
          .getResult());
  for (mlir::Operation* op : std::array<mlir::Operation*, 5>{mix, softmax, mask, scale, scores}) {
    if (op != nullptr) op->erase();
  }
  return true;
}

struct FuseAttention : impl::FuseAttentionBase<FuseAttention> {
  void runOnOperation() override {
    const auto layers = Collect<graph::MixOp>(getOperation());
    const auto fused = llvm::count_if(layers, Fuse);
    Record(getOperation(), {"attention", Cat("fused in ", fused, " of ", layers.size(), " layers"),
                            "blockwise softmax needs no score matrix"});
  }
};

}  // namespace
}  // namespace lathe
