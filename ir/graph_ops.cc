#include "ir/graph.h"

#define GET_OP_CLASSES
#include "ir/graph_ops.cc.inc"

namespace lathe::graph {
namespace {

using mlir::LogicalResult;

LogicalResult VerifyWidth(mlir::Operation* op, llvm::StringRef what, mlir::Type type,
                          int64_t width) {
  if (Width(type) == width) return mlir::success();
  return op->emitOpError() << "needs " << what << " of width " << width << ", not " << Width(type);
}

LogicalResult VerifyBinary(mlir::Operation* op) {
  const mlir::Type rhs = op->getOperand(1).getType();
  if (auto weight = mlir::dyn_cast<WeightType>(rhs); weight && weight.getRows() != 1) {
    return op->emitOpError("needs a weight of one row");
  }
  if (mlir::isa<MulOp>(op) && mlir::isa<WeightType>(rhs) && Width(op->getOperand(1)) == 1) {
    return mlir::success();  // One factor for all columns.
  }
  return VerifyWidth(op, "a right operand", rhs, Width(op->getOperand(0)));
}

}  // namespace

WeightOp StoredWeight(mlir::Value weight) {
  while (auto convert = weight.getDefiningOp<ConvertOp>()) weight = convert.getInput();
  return weight.getDefiningOp<WeightOp>();
}

LogicalResult VerifyConversion(mlir::Operation* op, WeightType from, WeightType to) {
  if (from.getRows() != to.getRows() || from.getWidth() != to.getWidth()) {
    return op->emitOpError("cannot change a weight's shape");
  }
  if (from.getFormatName() != to.getFormatName() && to.getFormatName() != "f32" &&
      to.format().fit == Fit::kNone) {
    return op->emitOpError() << "cannot quantize to " << to.getFormatName();
  }
  return mlir::success();
}

LogicalResult VerifyProducts(mlir::Operation* op, mlir::Type input, mlir::TypeRange weights,
                             mlir::TypeRange products) {
  if (weights.empty() || weights.size() != products.size()) {
    return op->emitOpError("needs one product for each weight");
  }
  for (auto [weight, product] : llvm::zip(weights, products)) {
    if (failed(VerifyWidth(op, "weights", weight, Width(input))) ||
        failed(VerifyWidth(op, "a product", product, mlir::cast<WeightType>(weight).getRows()))) {
      return mlir::failure();
    }
  }
  return mlir::success();
}

LogicalResult VerifyHeads(mlir::Operation* op, mlir::Type rows, CacheType cache, bool keys) {
  if (cache.getKeys() != keys) return op->emitOpError("has keys and values mixed up");
  if (Width(rows) % Width(cache) == 0) return mlir::success();
  return op->emitOpError("needs the same number of query heads for each cached head");
}

LogicalResult ConvertOp::verify() {
  return VerifyConversion(*this, getInput().getType(), getType());
}

LogicalResult EmbedOp::verify() {
  return VerifyWidth(*this, "a result", getType(), Width(getTable()));
}

LogicalResult MatmulOp::verify() {
  return VerifyProducts(*this, getInput().getType(), getWeights().getTypes(), getResultTypes());
}

LogicalResult AddOp::verify() { return VerifyBinary(*this); }
LogicalResult MulOp::verify() { return VerifyBinary(*this); }
LogicalResult TakeColumnsOp::verify() { return VerifyBinary(*this); }

mlir::OpFoldResult ScaleOp::fold(FoldAdaptor /*adaptor*/) {
  return getFactor().isExactlyValue(1) ? getInput() : mlir::Value();
}

LogicalResult AnglesOp::verify() {
  return VerifyWidth(*this, "a result", getType(), std::ssize(getFrequencies()));
}

LogicalResult RopeOp::verify() {
  const int64_t head = Width(getCos());
  if (head % 2 == 0 && Width(getInput()) % head == 0) return mlir::success();
  return emitOpError("needs whole heads of an even size");
}

LogicalResult AppendOp::verify() {
  if (!getCache().hasOneUse()) return emitOpError("changes its cache, so must be its only user");
  return VerifyWidth(*this, "an input", getInput().getType(), Width(getCache()));
}

LogicalResult ScoresOp::verify() {
  const CacheType keys = getKeys().getType();
  if (failed(VerifyHeads(*this, getQueries().getType(), keys, true))) return mlir::failure();
  return VerifyWidth(*this, "queries", getQueries().getType(),
                     Width(getType()) * keys.getHeadSize());
}

LogicalResult MixOp::verify() {
  const CacheType values = getValues().getType();
  if (failed(VerifyHeads(*this, getType(), values, false))) return mlir::failure();
  return VerifyWidth(*this, "a result", getType(), Width(getShares()) * values.getHeadSize());
}

}  // namespace lathe::graph
