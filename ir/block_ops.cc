#include "ir/graph.h"

namespace lathe::graph {

bool AppendsWanted(mlir::Operation* op) {
  bool found = false;
  op->walk([&](AppendOp append) { found |= append.getWanted(); });
  return found;
}

mlir::LogicalResult FilterOp::verify() {
  const int64_t width = Width(getInput());
  const int64_t all = Width(getTaps());
  if (getTaps().getType().getRows() != 1 || all % width != 0 ||
      std::cmp_greater(getFirst() + getCount(), all / width)) {
    return emitOpError("needs one row that holds its taps, each as wide as the input");
  }
  if (all % Width(getChanges()) == 0 && width % groupSize() == 0) return mlir::success();
  return emitOpError("needs a change for each tap and each of some equal runs of columns");
}

}  // namespace lathe::graph
