// Says, for each scheme, where the planes of a matrix's blocks lie in a module's tensors.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "frontends/model_file.h"
#include "frontends/safetensors/folder.h"
#include "frontends/safetensors/quantization.h"
#include "ir/formats/prequantized.h"
#include "support/arithmetic.h"
#include "support/assembly.h"
#include "support/status.h"

namespace lathe {
namespace {

using Method = Quantization::Method;
using Shape = std::vector<int64_t>;
using Types = std::vector<std::string>;
using TensorsByName = std::map<std::string, ListedTensor>;

// FP8's scales for activations and the KV cache, which are not quantized that way here.
constexpr std::string_view kUnusedScales[] = {".input_scale", ".activation_scale", ".output_scale",
                                              ".kv_scale",    ".q_scale",          ".k_scale",
                                              ".v_scale",     ".prob_scale"};

// gpt-oss's tensors are MODULE_blocks and MODULE_scales.
constexpr std::string_view kBlocks = "_blocks";

std::string ModuleOf(const std::string& codes) {
  return codes.substr(0, codes.rfind(codes.ends_with(kBlocks) ? '_' : '.'));
}

int BitsOf(const ListedTensor& tensor) {
  return tensor.type.ends_with("32") ? 32 : tensor.type.ends_with("16") ? 16 : 8;
}

std::string Shaped(const ListedTensor& tensor) {
  return Cat("tensor ", Quote(tensor.name), " of shape [", absl::StrJoin(tensor.shape, ", "), "]");
}

// Puts one module's matrix together, and takes its tensors out of the list.
class Matrix {
 public:
  Matrix(TensorsByName& tensors, const std::string& codes, const Quantization& scheme)
      : tensors_(tensors),
        codes_(tensors.extract(codes).mapped()),
        module_(codes.substr(0, ModuleOf(codes).size() + 1)),
        scheme_(scheme) {}

  absl::StatusOr<StoredTensor> Assemble() {
    const Method method = scheme_.method;
    const bool blocks = method == Method::kMxfp4 && codes_.name.ends_with(kBlocks);
    const bool mlx = !blocks && (method == Method::kMlx || method == Method::kMxfp4);
    RETURN_IF_ERROR(Check(codes_, {blocks                   ? "U8"
                                   : mlx                    ? "U32"
                                   : method == Method::kFp8 ? "F8_E4M3"
                                                            : "I32"}));
    const size_t rank = codes_.shape.size();
    if (blocks ? rank != 4 : rank != 2 && !(mlx && rank == 3)) {
      return Inconsistent(codes_, "is no matrix");
    }
    if (rank > 2) stack_ = {codes_.shape[0]};
    RETURN_IF_ERROR(method == Method::kMxfp4 ? Mxfp4()
                    : method == Method::kMlx ? Mlx()
                    : method == Method::kFp8 ? Fp8()
                    : method == Method::kAwq ? Awq()
                                             : Gptq());
    const Format* format = FindFormat(
        method == Method::kMxfp4 ? family_ : Cat(family_, "_g", block_, "_", scale_type_));
    if (format == nullptr) return absl::InternalError(Cat("no format for ", codes_.name));
    for (size_t i = 0; i < parts_.size(); ++i)
      parts_[i].byte = format->planes[i].Position(0, 0) / 8;
    const Assembly whole = {.rows = rows_,
                            .blocks = width_ / block_,
                            .block_bytes = format->block_bytes,
                            .matrices = {parts_},
                            .matrix_rows = rows_,
                            .order = order_};
    return StoredTensor{.name_in_file = codes_.name,
                        .shape = ShapeOf(width_),
                        .format = format,
                        .assembly = std::make_shared<Assembly>(whole)};
  }

 private:
  absl::Status Mlx() {
    RETURN_IF_ERROR(MeasureRows(Cat("mlx", scheme_.bits)));
    AddRowsOfCodes();
    ASSIGN_OR_RETURN(const ListedTensor scales, TakeScales("scales", ShapeOf(groups_)));
    ASSIGN_OR_RETURN(const ListedTensor biases, Take("biases", {scales.type}, scales.shape));
    AddPerGroup(scales, BitsOf(scales), groups_ * BitsOf(scales), BitsOf(scales));
    AddPerGroup(biases, BitsOf(scales), groups_ * BitsOf(scales), BitsOf(scales));
    return absl::OkStatus();
  }

  // Becomes GGUF's MXFP4, whose scale comes first.
  absl::Status Mxfp4() {
    RETURN_IF_ERROR(MeasureRows("mxfp4"));
    ASSIGN_OR_RETURN(const ListedTensor scales, Take("scales", {"U8"}, ShapeOf(groups_)));
    AddPerGroup(scales, 8, groups_ * 8, 8);
    AddRowsOfCodes();
    parts_.back().nibbles_apart = true;
    return absl::OkStatus();
  }

  absl::Status Fp8() {
    RETURN_IF_ERROR(MeasureRows("fp8"));
    AddRowsOfCodes();
    const char* name = Has("weight_scale") ? "weight_scale" : "weight_scale_inv";
    Shape shape = {CeilDiv(rows_, scheme_.rows), groups_};
    if (scheme_.rows == Quantization::kAll && Has(name)) {
      const Shape& found = tensors_.at(module_ + name).shape;
      if (found == Shape{rows_, 1}) scheme_.rows = 1;
      if (found.empty() || found == Shape{1} || scheme_.rows == 1) shape = found;
    }
    ASSIGN_OR_RETURN(const ListedTensor scales, TakeScales(name, shape));
    AddPerGroup(scales, BitsOf(scales), groups_ * BitsOf(scales), BitsOf(scales));
    return absl::OkStatus();
  }

  // Each row is a column of words.
  absl::Status Gptq() {
    const std::string family =
        Cat("gptq", scheme_.bits, scheme_.method == Method::kGptqV2 ? "v2" : "");
    RETURN_IF_ERROR(Measure(family, codes_.shape[1], codes_.shape[0] * 32));
    parts_.push_back({codes_.room, 32, 32, 32 * rows_, block_ * scheme_.bits / 32});
    RETURN_IF_ERROR(AddScalesAndZeros());
    return Has("g_idx") ? SortColumns() : absl::OkStatus();
  }

  // Each word holds one code of eight rows.
  absl::Status Awq() {
    RETURN_IF_ERROR(Measure("awq4", codes_.shape[1] * 8, codes_.shape[0] * 4));
    parts_.push_back({codes_.room, 4, 4, 4 * rows_, block_});
    RETURN_IF_ERROR(AddScalesAndZeros());
    parts_.front().even_rows_first = parts_.back().even_rows_first = true;
    return absl::OkStatus();
  }

  absl::Status Measure(std::string family, int64_t rows, int64_t row_bits) {
    family_ = std::move(family);
    rows_ = rows;
    width_ = row_bits / scheme_.bits;
    if (row_bits % (int64_t{32} * scheme_.bits) != 0 || width_ > kWidest) {
      return Inconsistent(codes_, Cat("does not hold rows of a multiple of 32 codes of ",
                                      scheme_.bits, " bits, up to ", kWidest));
    }
    group_ = std::min(scheme_.columns, width_);
    groups_ = CeilDiv(width_, group_);
    block_ = static_cast<int>(std::gcd(std::gcd(group_, width_), kLargestPrequantizedBlock));
    return absl::OkStatus();
  }

  // For codes that lie row by row, perhaps in a stack of matrices.
  absl::Status MeasureRows(std::string family) {
    const int64_t rows = codes_.shape[0] * (stack_.empty() ? 1 : codes_.shape[1]);
    return Measure(std::move(family), rows, std::ssize(codes_.room.bytes) / rows * 8);
  }

  // Of a tensor with `width` values for each row.
  Shape ShapeOf(int64_t width) const {
    return stack_.empty() ? Shape{rows_, width} : Shape{stack_[0], rows_ / stack_[0], width};
  }

  void AddRowsOfCodes() {
    const int bits = block_ * scheme_.bits;
    parts_.push_back({codes_.room, bits, width_ * scheme_.bits, bits});
  }

  void AddPerGroup(const ListedTensor& tensor, int bits, int64_t row_stride, int64_t group_stride) {
    parts_.push_back({tensor.room, bits, row_stride, group_stride});
    parts_.back().rows_sharing = scheme_.rows;
    parts_.back().blocks_sharing = group_ / block_;
  }

  absl::Status AddScalesAndZeros() {
    const int64_t words = CeilDiv(rows_ * scheme_.bits, 32);
    ASSIGN_OR_RETURN(const ListedTensor scales, TakeScales("scales", {groups_, rows_}));
    ASSIGN_OR_RETURN(const ListedTensor zeros, Take("qzeros", {"I32"}, {groups_, words}));
    AddPerGroup(scales, BitsOf(scales), BitsOf(scales), rows_ * BitsOf(scales));
    AddPerGroup(zeros, scheme_.bits, scheme_.bits, 32 * words);
    return absl::OkStatus();
  }

  // With desc_act a group's columns are scattered. Sorting brings them together.
  absl::Status SortColumns() {
    ASSIGN_OR_RETURN(const ListedTensor index, Take("g_idx", {"I32"}, {width_}));
    std::vector<int32_t> groups(width_);
    std::memcpy(groups.data(), index.room.bytes.data(), index.room.bytes.size());
    index.room.file->Release(index.room.bytes);
    std::vector<int32_t> order(width_);
    std::vector<int64_t> filled(groups_);
    for (int32_t column = 0; column < width_; ++column) {
      const int64_t g = groups[column];
      if (g < 0 || g >= groups_ || filled[g] == std::min(group_, width_ - g * group_)) {
        return Inconsistent(index, Cat("does not share the columns among groups of ", group_));
      }
      order[g * group_ + filled[g]++] = column;
    }
    if (!std::ranges::is_sorted(order)) order_ = std::move(order);
    return absl::OkStatus();
  }

  bool Has(const char* name) const { return tensors_.contains(module_ + name); }

  absl::StatusOr<ListedTensor> TakeScales(const char* name, const Shape& shape) {
    Types types = {"F16", "BF16", "F32"};
    if (scheme_.method == Method::kFp8) types.emplace_back("F8_E8M0");
    ASSIGN_OR_RETURN(ListedTensor scales, Take(name, types, shape));
    scale_type_ = absl::AsciiStrToLower(scales.type.substr(scales.type.find('_') + 1));
    return scales;
  }

  absl::StatusOr<ListedTensor> Take(const char* name, const Types& types, const Shape& shape) {
    if (!Has(name)) return Inconsistent(codes_, Cat("comes without ", Quote(module_ + name)));
    ListedTensor tensor = tensors_.extract(module_ + name).mapped();
    RETURN_IF_ERROR(Check(tensor, types));
    if (tensor.shape == shape) return tensor;
    return Inconsistent(tensor, Cat("should have the shape [", absl::StrJoin(shape, ", "),
                                    "], for the ", scheme_.bits, "-bit codes of ", Shaped(codes_)));
  }

  static absl::Status Check(const ListedTensor& tensor, const Types& types) {
    if (std::ranges::count(types, tensor.type) == 0) {
      return Inconsistent(tensor, Cat("has the type ", Quote(tensor.type),
                                      ", where lathe supports ", absl::StrJoin(types, ", ")));
    }
    int64_t size = BitsOf(tensor) / 8;
    for (const int64_t side : tensor.shape) {
      if (side < 1) return Damaged(tensor.path, Cat(Shaped(tensor), " is empty"));
      size = CappedProduct(size, side);
    }
    if (size == std::ssize(tensor.room.bytes)) return absl::OkStatus();
    return Damaged(tensor.path, Cat(Shaped(tensor), " needs ", size, " bytes and has ",
                                    tensor.room.bytes.size()));
  }

  static absl::Status Inconsistent(const ListedTensor& tensor, const std::string& complaint) {
    return Invalid(tensor.path, ": ", Shaped(tensor), " ", complaint, "; check that ", kConfigFile,
                   " and the weights are of one model, or use the original weights or a GGUF");
  }

  TensorsByName& tensors_;
  ListedTensor codes_;
  std::string module_;  // With its dot or underscore.
  Quantization scheme_;
  Assembly::Matrix parts_;
  std::vector<int32_t> order_;
  Shape stack_;       // The number of matrices, if the tensors have that dimension.
  int64_t rows_ = 0;  // Of all of them.
  std::string family_;
  std::string scale_type_;
  int64_t width_ = 0;
  int64_t group_ = 0;
  int64_t groups_ = 0;
  int block_ = 0;
};

bool HoldsCodes(const ListedTensor& tensor) {
  return tensor.name.ends_with(".qweight") ||
         (tensor.name.ends_with(kBlocks) && tensor.type == "U8") ||
         (tensor.name.ends_with(".weight") && (tensor.type == "U32" || tensor.type == "F8_E4M3"));
}

}  // namespace

absl::Status AddQuantizedTensors(const Quantizations& quantizations,
                                 std::vector<ListedTensor>& listed,
                                 absl::FunctionRef<std::string(const std::string&)> rename,
                                 Checkpoint& checkpoint) {
  TensorsByName rest;
  for (const ListedTensor& tensor : listed) rest.emplace(tensor.name, tensor);
  // Matrices that read one input were sorted alike. With one order, they still share a launch.
  std::map<std::vector<int32_t>, std::string> orders;
  for (const ListedTensor& codes : listed) {
    if (!HoldsCodes(codes)) continue;
    if (quantizations.empty()) {
      return Invalid(codes.path, ": tensor ", Quote(codes.name), " has the quantized type ",
                     Quote(codes.type), ", but ", kConfigFile, " has no quantization_config; add ",
                     "the settings that the weights were made with");
    }
    const std::string module = ModuleOf(codes.name);
    const Quantization& scheme = quantizations.at(quantizations.contains(module) ? module : "");
    ASSIGN_OR_RETURN(StoredTensor matrix, Matrix(rest, codes.name, scheme).Assemble());
    if (const std::vector<int32_t>& order = matrix.assembly->order; !order.empty()) {
      // As a weight, by which the graph puts the matrix's input in the same order.
      matrix.order = orders.try_emplace(order, rename(module + ".order")).first->second;
      checkpoint.tensors.try_emplace(
          matrix.order, VectorTensor("the order of " + codes.name, {order.begin(), order.end()}));
    }
    if (!checkpoint.tensors.emplace(rename(module + ".weight"), std::move(matrix)).second) {
      return Damaged(codes.path, Cat("tensor ", Quote(codes.name), " appears twice"));
    }
  }
  const bool fp8 = !quantizations.empty() && quantizations.at("").method == Method::kFp8;
  std::erase_if(listed, [&](const ListedTensor& tensor) {
    const auto named = [&](std::string_view end) { return tensor.name.ends_with(end); };
    return !rest.contains(tensor.name) || (fp8 && std::ranges::any_of(kUnusedScales, named));
  });
  return absl::OkStatus();
}

}  // namespace lathe
