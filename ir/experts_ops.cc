#include "ir/graph.h"

namespace lathe::graph {

using mlir::LogicalResult;

LogicalResult RouteOp::verify() {
  const int64_t experts = Width(getLogits());
  if (getBias() && (getBias().getType().getRows() != 1 || Width(getBias()) != experts)) {
    return emitOpError("needs one bias for each expert");
  }
  const auto groups = static_cast<int64_t>(getGroups());
  const auto used = static_cast<int64_t>(getGroupsUsed());
  if (groups > kMostGroups || used > groups || experts % groups != 0 ||
      (used < groups && experts < 2 * groups)) {
    return emitOpError() << "cannot choose " << used << " of " << groups << " groups of " << experts
                         << " experts; it needs up to " << kMostGroups
                         << " equal groups of two or more";
  }
  if (Width(getIds()) <= experts / groups * used) return mlir::success();
  return emitOpError("has fewer experts to choose from than it has slots");
}

static LogicalResult VerifyTable(mlir::Operation* op) {
  const int64_t width = Width(op->getOperand(0));
  const auto table = mlir::cast<WeightType>(op->getOperand(1).getType());
  const int64_t slots = Width(op->getOperand(2));
  if (table.getMatrices() == 1 && width % slots == 0 &&
      (table.getWidth() == 1 || table.getWidth() == width / slots)) {
    return mlir::success();
  }
  return op->emitOpError("needs a slot for each id, and a table of width 1 or as wide as a slot");
}

LogicalResult SlotAddOp::verify() { return VerifyTable(*this); }
LogicalResult SlotMulOp::verify() { return VerifyTable(*this); }

LogicalResult CombineOp::verify() {
  if (Width(getInput()) == Width(getShares()) * Width(getType())) return mlir::success();
  return emitOpError("needs a slot as wide as its result for each share");
}

}  // namespace lathe::graph
