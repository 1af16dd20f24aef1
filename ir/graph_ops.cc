#include "ir/graph.h"
#include "support/quantize_request.h"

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
  const int64_t width = Width(op->getOperand(0));
  if (!mlir::isa<TakeColumnsOp>(op) && width % Width(rhs) == 0) return mlir::success();
  return VerifyWidth(op, "a right operand", rhs, width);
}

LogicalResult VerifyGroups(mlir::Operation* op, uint64_t groups) {
  for (const mlir::Value value : llvm::concat<mlir::Value>(op->getOperands(), op->getResults())) {
    if (Width(value) % groups != 0) {
      return op->emitOpError() << "cannot divide " << Width(value) << " columns into " << groups
                               << " groups";
    }
  }
  return mlir::success();
}

}  // namespace

bool KeepsColumns(mlir::OpOperand& use) {
  mlir::Operation* op = use.getOwner();
  return (op->hasTrait<ColumnLocal>() || mlir::isa<RmsNormOp, CenterOp>(op)) &&
         (use.getOperandNumber() == 0 || mlir::isa<AddOp, MulOp>(op)) &&
         Width(use.get()) == Width(op->getResult(0));
}

llvm::SmallVector<TapOp> TapsOf(mlir::Block& body) {
  auto taps = llvm::to_vector(body.getOps<TapOp>());
  llvm::stable_sort(taps, [](TapOp a, TapOp b) { return a.getNumber() < b.getNumber(); });
  return taps;
}

WeightOp StoredWeight(mlir::Value weight) {
  while (auto convert = weight.getDefiningOp<ConvertOp>()) weight = convert.getInput();
  return weight.getDefiningOp<WeightOp>();
}

LogicalResult VerifyConversion(mlir::Operation* op, WeightType from, WeightType to) {
  if (from.getMatrices() != to.getMatrices() || from.getRows() != to.getRows() ||
      from.getWidth() != to.getWidth()) {
    return op->emitOpError("cannot change a weight's shape");
  }
  if (from.getFormatName() != to.getFormatName() && to.getFormatName() != "f32" &&
      !CanQuantizeTo(to.format().name)) {
    return op->emitOpError() << "cannot quantize to " << to.getFormatName();
  }
  return mlir::success();
}

LogicalResult VerifyProducts(mlir::Operation* op, mlir::Type input, mlir::TypeRange weights,
                             mlir::Value ids, mlir::TypeRange products) {
  if (weights.empty() || weights.size() != products.size()) {
    return op->emitOpError("needs one product for each weight");
  }
  const int64_t matrices = mlir::cast<WeightType>(weights.front()).getMatrices();
  if (ids && matrices == 1) return op->emitOpError("needs stacks of matrices for its ids");
  const int64_t slots = ids ? Width(ids) : matrices;
  const int64_t parts = Width(input) == slots * Width(weights.front()) ? slots : 1;
  for (auto [type, product] : llvm::zip(weights, products)) {
    const auto weight = mlir::cast<WeightType>(type);
    if (weight.getMatrices() != matrices) return op->emitOpError("needs stacks of one height");
    if (weight.getStreamed() != (ids && IsStreamed(weights.front()))) {
      return op->emitOpError("can stream its stacks only all together, and by ids");
    }
    if (failed(VerifyWidth(op, "weights", weight, Width(input) / parts)) ||
        failed(VerifyWidth(op, "a product", product, slots * weight.getRows()))) {
      return mlir::failure();
    }
  }
  return mlir::success();
}

LogicalResult VerifyHeads(mlir::Operation* op, mlir::Type rows, CacheType cache, bool keys) {
  if (cache.getKind() != (keys ? CacheKind::kKeys : CacheKind::kValues)) {
    return op->emitOpError("has keys and values mixed up");
  }
  if (Width(rows) % Width(cache) == 0) return mlir::success();
  return op->emitOpError("needs the same number of query heads for each cached head");
}

LogicalResult VerifySinks(mlir::Operation* op, mlir::Value sinks, int64_t heads) {
  if (!sinks) return mlir::success();
  if (mlir::cast<WeightType>(sinks.getType()).getRows() != 1) {
    return op->emitOpError("needs a weight of one row");
  }
  return VerifyWidth(op, "sinks", sinks.getType(), heads);
}

LogicalResult ConvertOp::verify() {
  return VerifyConversion(*this, getInput().getType(), getType());
}

LogicalResult EmbedOp::verify() {
  return VerifyWidth(*this, "a result", getType(), Width(getTable()));
}

LogicalResult MatmulOp::verify() {
  return VerifyProducts(*this, getInput().getType(), getWeights().getTypes(), getIds(),
                        getResultTypes());
}

LogicalResult AddOp::verify() { return VerifyBinary(*this); }
LogicalResult MulOp::verify() { return VerifyBinary(*this); }
LogicalResult TakeColumnsOp::verify() { return VerifyBinary(*this); }

mlir::OpFoldResult ScaleOp::fold(FoldAdaptor /*adaptor*/) {
  return getFactor().isExactlyValue(1) ? getInput() : mlir::Value();
}

LogicalResult ClampOp::verify() {
  if (getLow().convertToFloat() <= getHigh().convertToFloat()) return mlir::success();
  return emitOpError("needs a low bound that is not above the high one");
}

LogicalResult RmsNormOp::verify() { return VerifyGroups(*this, getGroups()); }

LogicalResult BroadcastOp::verify() {
  if (getInput().getType().getRows() != 1) return emitOpError("needs a weight of one row");
  return VerifyWidth(*this, "a result", getType(), Width(getInput()));
}

LogicalResult SliceOp::verify() {
  if (failed(VerifyGroups(*this, getGroups()))) return mlir::failure();
  if (getOffset() + Width(getType()) / getGroups() <= Width(getInput()) / getGroups()) {
    return mlir::success();
  }
  return emitOpError("reaches past the end of a group");
}

LogicalResult ConcatOp::verify() {
  if (failed(VerifyGroups(*this, getGroups()))) return mlir::failure();
  return VerifyWidth(*this, "a result", getType(), Width(getLhs()) + Width(getRhs()));
}

LogicalResult AnglesOp::verify() {
  return VerifyWidth(*this, "a result", getType(), std::ssize(getFrequencies()));
}

LogicalResult RopeOp::verify() {
  if (std::cmp_less(std::max(getBefore(), getAfter()), Width(getInput())) &&
      Width(getCos()) % 2 == 0 && Width(getInput()) % headSize() == 0) {
    return mlir::success();
  }
  return emitOpError("needs whole heads of an even size");
}

LogicalResult AppendOp::verify() {
  if (getType().holdsState()) return emitOpError("needs a cache of keys or values");
  if (!getCache().hasOneUse()) return emitOpError("changes its cache, so must be its only user");
  return VerifyWidth(*this, "an input", getInput().getType(), Width(getCache()));
}

LogicalResult ScoresOp::verify() {
  const CacheType keys = getKeys().getType();
  // In latent attention, the values are the keys too.
  if (failed(VerifyHeads(*this, getQueries().getType(), keys, !keys.holdsValues()))) {
    return mlir::failure();
  }
  return VerifyWidth(*this, "queries", getQueries().getType(),
                     Width(getType()) * keys.getHeadSize());
}

LogicalResult SoftmaxOp::verify() { return VerifySinks(*this, getSinks(), Width(getType())); }

LogicalResult MixOp::verify() {
  const CacheType values = getValues().getType();
  const int64_t heads = Width(getShares());
  const int64_t whole = heads * values.getHeadSize();
  if (failed(VerifyHeads(*this, RowsType(getContext(), whole), values, false))) {
    return mlir::failure();
  }
  // A narrower result mixes only the start of each value.
  if (Width(getType()) < whole && Width(getType()) % heads == 0) return mlir::success();
  return VerifyWidth(*this, "a result", getType(), whole);
}

}  // namespace lathe::graph
