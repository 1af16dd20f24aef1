// Verifiers of latent attention and its indexer.
#include "ir/kernel.h"

namespace lathe {

using graph::Width;

mlir::LogicalResult graph::RelevanceOp::verify() {
  if (Width(getWeights()) == Width(getInput()) && Width(getType()) == 1) return mlir::success();
  return emitOpError("needs a weight for each head, and gives one head");
}

mlir::LogicalResult graph::TopPositionsOp::verify() {
  return Width(getInput()) == 1 ? mlir::success() : emitOpError("needs scores of one head");
}

mlir::LogicalResult kernel::LatentAttentionOp::verify() {
  const graph::CacheType cache = getCache().getType();
  if (!cache.holdsValues() || cache.getHeads() != 1 || cache.getWindow() != 0) {
    return emitOpError("needs a cache of values, with one head and no window");
  }
  const int64_t width = Width(getQueries()) + Width(getRotary());
  if (width % Width(cache) == 0 && Width(getQueries()) % heads() == 0) return mlir::success();
  return emitOpError("needs heads whose two parts are together as wide as the cache");
}

mlir::LogicalResult kernel::IndexerOp::verify() {
  const graph::CacheType keys = getKeys().getType();
  if (!keys.holdsKeys() || keys.getHeads() != 1 || keys.getWindow() != 0) {
    return emitOpError("needs a cache of keys, with one head and no window");
  }
  if (Width(getQueries()) == Width(getWeights()) * Width(keys) && Width(getType()) == 1) {
    return mlir::success();
  }
  return emitOpError("needs a weight for each head, and gives one head");
}

}  // namespace lathe
