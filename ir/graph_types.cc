#include "ir/graph.h"
#include "ir/graph_dialect.cc.inc"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"
#define GET_TYPEDEF_CLASSES
#include "ir/graph_types.cc.inc"

namespace lathe::graph {

using mlir::RankedTensorType;
constexpr int64_t kAny = mlir::ShapedType::kDynamic;
// Floats hold the numbers of columns and ids, and no product of two sizes may overflow.
constexpr int64_t kWidest = 1 << 24;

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

bool IsState(mlir::Type type) {
  auto cache = mlir::dyn_cast<CacheType>(type);
  return cache && cache.holdsState();
}

bool IsRows(mlir::Type type) {
  const int64_t width = Width(type);
  return width > 0 && width <= kWidest && type == RowsType(type.getContext(), width);
}

bool IsScores(mlir::Type type) {
  const int64_t heads = Width(type);
  return heads > 0 && heads <= kWidest && type == ScoresType(type.getContext(), heads);
}

bool IsIndices(mlir::Type type) { return type == IndicesType(type.getContext()); }

bool IsStreamed(mlir::Type type) {
  auto weight = mlir::dyn_cast<WeightType>(type);
  return weight && weight.getStreamed();
}

// Reads ", NAME = VALUE", if a comma follows.
static mlir::ParseResult ParseSetting(mlir::AsmParser& parser, llvm::StringRef name,
                                      int64_t& value) {
  if (parser.parseOptionalComma()) return mlir::success();
  return mlir::failure(parser.parseKeyword(name) || parser.parseEqual() ||
                       parser.parseInteger(value));
}

mlir::Type WeightType::parse(mlir::AsmParser& parser) {
  const llvm::SMLoc at = parser.getCurrentLocation();
  llvm::SmallVector<int64_t> shape;
  std::string format;
  int64_t panel = 0;
  if (parser.parseLess() || parser.parseDimensionList(shape, false, false) || parser.parseComma() ||
      parser.parseKeywordOrString(&format)) {
    return {};
  }
  bool streamed = false;
  while (!streamed && succeeded(parser.parseOptionalComma())) {
    streamed = succeeded(parser.parseOptionalKeyword("streamed"));
    if (!streamed &&
        (parser.parseKeyword("panel") || parser.parseEqual() || parser.parseInteger(panel))) {
      return {};
    }
  }
  if (parser.parseGreater()) return {};
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3) shape = {0, 0, 0};
  return parser.getChecked<WeightType>(at, parser.getContext(), shape[1], shape[2],
                                       llvm::StringRef(format), panel, shape[0], streamed);
}

void WeightType::print(mlir::AsmPrinter& printer) const {
  printer << '<';
  if (getMatrices() > 1) printer << getMatrices() << 'x';
  printer << getRows() << 'x' << getWidth() << ", ";
  printer.printKeywordOrString(getFormatName());
  if (getPanel() != 0) printer << ", panel = " << getPanel();
  if (getStreamed()) printer << ", streamed";
  printer << '>';
}

mlir::LogicalResult WeightType::verify(llvm::function_ref<mlir::InFlightDiagnostic()> error,
                                       int64_t rows, int64_t width, llvm::StringRef name,
                                       int64_t panel, int64_t matrices, bool streamed) {
  const Format* format = FindFormat(name);
  if (format == nullptr) return error() << "unknown weight format " << name;
  if (rows < 1 || width < 1 || panel < 0) return error() << "a weight needs two positive sizes";
  if (matrices < 1) return error() << "a stack needs a matrix";
  if (streamed && matrices == 1) return error() << "only a stack can be streamed";
  if (std::max({rows, width, panel, matrices}) > kWidest) {
    return error() << "a weight's sizes are at most " << kWidest;
  }
  if (width % format->block_values != 0) {
    return error() << name << " needs a width that is a multiple of " << format->block_values;
  }
  return mlir::success();
}

constexpr std::array<llvm::StringRef, 3> kCacheKinds = {"keys", "values", "state"};

mlir::Type CacheType::parse(mlir::AsmParser& parser) {
  const llvm::SMLoc at = parser.getCurrentLocation();
  llvm::StringRef name;
  llvm::SmallVector<int64_t> shape;
  mlir::Type element;
  int64_t window = 0;
  if (parser.parseLess() || parser.parseKeyword(&name) || parser.parseComma() ||
      parser.parseDimensionList(shape, false) || parser.parseType(element) ||
      ParseSetting(parser, "window", window) || parser.parseGreater()) {
    return {};
  }
  if (shape.size() != 2) shape = {0, 0};
  const auto kind = static_cast<CacheKind>(llvm::find(kCacheKinds, name) - kCacheKinds.begin());
  return parser.getChecked<CacheType>(at, parser.getContext(), kind, shape[0], shape[1], element,
                                      window);
}

void CacheType::print(mlir::AsmPrinter& printer) const {
  printer << '<' << kCacheKinds[static_cast<size_t>(getKind())] << ", " << getHeads() << 'x'
          << getHeadSize() << 'x' << getElement();
  if (getWindow() != 0) printer << ", window = " << getWindow();
  printer << '>';
}

mlir::LogicalResult CacheType::verify(llvm::function_ref<mlir::InFlightDiagnostic()> error,
                                      CacheKind kind, int64_t heads, int64_t head_size,
                                      mlir::Type element, int64_t window) {
  if (kind > CacheKind::kState) return error() << "a cache holds keys, values or state";
  if (heads < 1 || head_size < 1) return error() << "a cache needs two positive sizes";
  if (heads > kWidest / head_size) return error() << "a cache's width is at most " << kWidest;
  if (window < 0) return error() << "a window cannot be negative";
  if (!llvm::isInt<32>(window)) return error() << "a window must be below 2^31";
  if (kind == CacheKind::kState && (!element.isF32() || window != 0)) {
    return error() << "a state is f32, and has no window";
  }
  if (!element.isF16() && !element.isF32() && !element.isSignlessInteger(8)) {
    return error() << "a cache holds f16, f32 or i8";
  }
  return mlir::success();
}

}  // namespace lathe::graph
