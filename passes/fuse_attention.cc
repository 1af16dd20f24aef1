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

void Erase(llvm::ArrayRef<mlir::Operation*> ops) {
  for (mlir::Operation* op : ops) {
    if (op != nullptr) op->erase();
  }
}

// Whether all heads read all of the sequence, from one vector for each position.
bool IsShared(graph::CacheType cache) { return cache.getHeads() == 1 && cache.getWindow() == 0; }

// One cache is both keys and values, and each query is joined from the part that meets the value
// and the rest.
bool FuseLatent(graph::MixOp mix) {
  auto softmax = PrivateProducer<graph::SoftmaxOp>(mix.getShares());
  if (!softmax || softmax.getSinks() || !IsShared(mix.getValues().getType())) return false;
  auto mask = PrivateProducer<graph::MaskOp>(softmax.getInput());
  auto keep = PrivateProducer<graph::KeepOp>(softmax.getInput());
  mlir::Operation* hide = mask && mask.getWindow() == 0 ? mask.getOperation() : keep.getOperation();
  if (hide == nullptr || hide->getOperand(1) != mix.getPositions()) return false;
  auto scale = PrivateProducer<graph::ScaleOp>(hide->getOperand(0));
  auto scores = PrivateProducer<graph::ScoresOp>(scale ? scale.getInput() : hide->getOperand(0));
  auto queries = scores ? PrivateProducer<graph::ConcatOp>(scores.getQueries()) : nullptr;
  if (!queries || mix.getAhead() || scores.getAhead() || (mask && mask.getAhead()) ||
      scores.getKeys() != mix.getValues() || scores.getPositions() != mix.getPositions() ||
      queries.getLhs().getType() != mix.getType() ||
      std::cmp_not_equal(queries.getGroups(), graph::Width(scores.getType()))) {
    return false;
  }
  mlir::OpBuilder builder(mix);
  mix.replaceAllUsesWith(
      kernel::LatentAttentionOp::create(builder, mix.getLoc(), mix.getType(), queries.getLhs(),
                                        queries.getRhs(), mix.getValues(), mix.getPositions(),
                                        keep ? keep.getSelection() : mlir::Value(),
                                        scale ? scale.getFactor() : llvm::APFloat(1.0F))
          .getResult());
  Erase({mix, softmax, hide, scale, scores, queries});
  return true;
}

void FuseIndexer(graph::TopPositionsOp top) {
  auto relevance = PrivateProducer<graph::RelevanceOp>(top.getInput());
  auto scores = relevance ? PrivateProducer<graph::ScoresOp>(relevance.getInput()) : nullptr;
  if (!scores || scores.getAhead() || scores.getPositions() != top.getPositions() ||
      !scores.getKeys().getType().holdsKeys() || !IsShared(scores.getKeys().getType())) {
    return;
  }
  mlir::OpBuilder builder(relevance);
  top.getInputMutable().assign(kernel::IndexerOp::create(
      builder, top.getLoc(), relevance.getType(), scores.getQueries(), relevance.getWeights(),
      scores.getKeys(), top.getPositions(), static_cast<uint64_t>(graph::Width(top.getType()))));
  Erase({relevance, scores});
}

bool Fuse(graph::MixOp mix) {
  const auto is_scores = llvm::IsaPred<graph::ScoresOp>;
  if (llvm::any_of(mix.getValues().getUsers(), is_scores)) return FuseLatent(mix);
  auto softmax = PrivateProducer<graph::SoftmaxOp>(mix.getShares());
  auto mask = softmax ? PrivateProducer<graph::MaskOp>(softmax.getInput()) : nullptr;
  if (!mask) return false;
  auto scale = PrivateProducer<graph::ScaleOp>(mask.getInput());
  auto scores = PrivateProducer<graph::ScoresOp>(scale ? scale.getInput() : mask.getInput());
  if (!scores || !scores.getKeys().getType().holdsKeys() ||
      scores.getPositions() != mix.getPositions() || mask.getPositions() != mix.getPositions() ||
      scores.getAhead() != mix.getAhead() || mask.getAhead() != mix.getAhead() ||
      scores.getQueries().getType() != mix.getType() ||
      graph::Width(scores.getKeys()) != graph::Width(mix.getValues()) ||
      scores.getKeys().getType().getHeads() != mix.getValues().getType().getHeads() ||
      !scores.getKeys().getType().keeps(mask.getWindow()) ||
      !mix.getValues().getType().keeps(mask.getWindow())) {
    return false;
  }
  mlir::OpBuilder builder(mix);
  mix.replaceAllUsesWith(kernel::AttentionOp::create(
                             builder, mix.getLoc(), mix.getType(), scores.getQueries(),
                             scores.getKeys(), mix.getValues(), mix.getPositions(),
                             softmax.getSinks(), scale ? scale.getFactor() : llvm::APFloat(1.0F),
                             mask.getWindow(), mix.getAhead())
                             .getResult());
  Erase({mix, softmax, mask, scale, scores});
  return true;
}

struct FuseAttention : impl::FuseAttentionBase<FuseAttention> {
  void runOnOperation() override {
    llvm::for_each(Collect<graph::TopPositionsOp>(getOperation()), FuseIndexer);
    const auto layers = Collect<graph::MixOp>(getOperation());
    const auto fused = llvm::count_if(layers, Fuse);
    Record(getOperation(), {"attention", Cat("fused in ", fused, " of ", layers.size(), " layers"),
                            "blockwise softmax needs no score matrix"});
  }
};

}  // namespace
}  // namespace lathe
