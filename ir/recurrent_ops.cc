#include <bit>

#include "ir/graph.h"

namespace lathe::graph {
namespace {

// Kernels are unrolled over these.
constexpr int64_t kMostTaps = 64;
constexpr int64_t kLargestKey = 512;
constexpr int64_t kLargestBlock = 4096;

}  // namespace

mlir::LogicalResult ConvolveOp::verify() {
  const WeightType taps = getTaps().getType();
  const CacheType state = getState().getType();
  const int64_t width = Width(getInput());
  if (taps.getRows() != width || Width(getResult()) != width) {
    return emitOpError("needs a row of taps and a column of results for each column");
  }
  if (taps.getWidth() > kMostTaps) return emitOpError() << "takes at most " << kMostTaps << " taps";
  if (state.getHeads() == taps.getWidth() - 1 && state.getHeadSize() == width) {
    return mlir::success();
  }
  return emitOpError() << "needs a state of " << taps.getWidth() - 1 << " rows of its input";
}

mlir::LogicalResult DeltaRuleOp::verify() {
  const CacheType state = getState().getType();
  const int64_t heads = state.getHeads();
  if (Width(getDecay()) != heads || Width(getStrength()) != heads) {
    return emitOpError("needs a decay and a strength for each value head");
  }
  if (heads % keyHeads() != 0 || Width(getResult()) % heads != 0) {
    return emitOpError("needs whole value heads, and the same number for each key head");
  }
  if (state.getHeadSize() % valueSize() != 0 ||
      Width(getInput()) != 2 * keyHeads() * keySize() + Width(getResult())) {
    return emitOpError("needs queries, keys and values of the sizes that its state has");
  }
  if (keySize() <= kLargestKey) return mlir::success();
  return emitOpError() << "takes keys of at most " << kLargestKey << " values";
}

mlir::LogicalResult HadamardOp::verify() {
  if (std::has_single_bit(getBlock()) && getBlock() >= 16 && getBlock() <= kLargestBlock &&
      Width(getInput()) % getBlock() == 0) {
    return mlir::success();
  }
  return emitOpError() << "needs whole blocks of a power of two from 16 to " << kLargestBlock;
}

}  // namespace lathe::graph
