#include "ir/graph.h"
#include "ir/graph_dialect.cc.inc"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"
#define GET_TYPEDEF_CLASSES
#include "ir/graph_types.cc.inc"

namespace lathe::graph {

using mlir::RankedTensorType;
constexpr int64_t kAny = mlir::ShapedType::kDynamic;

void GraphDialect::initialize() {
  addTypes<WeightType, CacheType>();
  addOperations<
#define GET_OP_LIST
#include "ir/graph_ops.cc.inc"
      >();
}

mlir::Type RowsType(mlir::MLIRContext* context, int64_t width) {
  return RankedTensorType::get({kAny, width}, mlir::Float32Type::get(context));
}

mlir::Type ScoresType(mlir::MLIRContext* context, int64_t heads) {
  return RankedTensorType::get({kAny, heads, kAny}, mlir::Float32Type::get(context));
}

mlir::Type IndicesType(mlir::MLIRContext* context) {
  return RankedTensorType::get({kAny}, mlir::IntegerType::get(context, 32));
}

int64_t Width(mlir::Type type) {
  if (auto weight = mlir::dyn_cast<WeightType>(type)) return weight.getWidth();
  if (auto cache = mlir::dyn_cast<CacheType>(type)) return cache.getHeads() * cache.getHeadSize();
  auto tensor = mlir::dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() > 1 ? tensor.getDimSize(1) : 0;
}

bool IsRows(mlir::Type type) {
  return Width(type) > 0 && type == RowsType(type.getContext(), Width(type));
}

bool IsScores(mlir::Type type) {
  return Width(type) > 0 && type == ScoresType(type.getContext(), Width(type));
}

bool IsIndices(mlir::Type type) { return type == IndicesType(type.getContext()); }

mlir::Type WeightType::parse(mlir::AsmParser& parser) {
  const llvm::SMLoc at = parser.getCurrentLocation();
  llvm::SmallVector<int64_t> shape;
  llvm::StringRef format;
  int64_t panel = 0;
  if (parser.parseLess() || parser.parseDimensionList(shape, false, false) || parser.parseComma() ||
      parser.parseKeyword(&format)) {
    return {};
  }
  if (!parser.parseOptionalComma() &&
      (parser.parseKeyword("panel") || parser.parseEqual() || parser.parseInteger(panel))) {
    return {};
  }
  if (parser.parseGreater()) return {};
  if (shape.size() != 2) shape = {0, 0};
  return parser.getChecked<WeightType>(at, parser.getContext(), shape[0], shape[1], format, panel);
}

void WeightType::print(mlir::AsmPrinter& printer) const {
  printer << '<' << getRows() << 'x' << getWidth() << ", " << getFormatName();
  if (getPanel() != 0) printer << ", panel = " << getPanel();
  printer << '>';
}

mlir::LogicalResult WeightType::verify(llvm::function_ref<mlir::InFlightDiagnostic()> error,
                                       int64_t rows, int64_t width, llvm::StringRef name,
                                       int64_t panel) {
  const Format* format = FindFormat(name);
  if (format == nullptr) return error() << "unknown weight format " << name;
  if (rows < 1 || width < 1 || panel < 0) return error() << "a weight needs two positive sizes";
  if (width % format->block_values != 0) {
    return error() << name << " needs a width that is a multiple of " << format->block_values;
  }
  return mlir::success();
}

mlir::Type CacheType::parse(mlir::AsmParser& parser) {
  const llvm::SMLoc at = parser.getCurrentLocation();
  llvm::SmallVector<int64_t> shape;
  mlir::Type element;
  if (parser.parseLess()) return {};
  const bool keys = mlir::succeeded(parser.parseOptionalKeyword("keys"));
  if ((!keys && parser.parseKeyword("values")) || parser.parseComma() ||
      parser.parseDimensionList(shape, false) || parser.parseType(element) ||
      parser.parseGreater()) {
    return {};
  }
  if (shape.size() != 2) shape = {0, 0};
  return parser.getChecked<CacheType>(at, parser.getContext(), keys, shape[0], shape[1], element);
}

void CacheType::print(mlir::AsmPrinter& printer) const {
  printer << (getKeys() ? "<keys, " : "<values, ") << getHeads() << 'x' << getHeadSize() << 'x'
          << getElement() << '>';
}

mlir::LogicalResult CacheType::verify(llvm::function_ref<mlir::InFlightDiagnostic()> error,
                                      bool /*keys*/, int64_t heads, int64_t head_size,
                                      mlir::Type element) {
  if (heads < 1 || head_size < 1) return error() << "a cache needs two positive sizes";
  if (!element.isF16() && !element.isF32() && !element.isSignlessInteger(8)) {
    return error() << "a cache holds f16, f32 or i8";
  }
  return mlir::success();
}

}  // namespace lathe::graph
