#include "api/quantization/quantize_gguf.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "api/compiler/checkpoint_source.h"
#include "api/quantization/stored_matrix.h"
#include "frontends/arrange.h"
#include "frontends/gguf/gguf.h"
#include "frontends/gguf/writer.h"
#include "support/quantize_request.h"
#include "support/status.h"

namespace lathe {
namespace {

// general.file_type, which only labels a file, by the format that most of it has.
constexpr std::pair<std::string_view, uint32_t> kFileTypes[] = {
    {"q4_0", 2},  {"q4_1", 3},  {"q8_0", 7},  {"q5_0", 8},  {"q5_1", 9},    {"q2_k", 10},
    {"q3_k", 11}, {"q4_k", 14}, {"q5_k", 16}, {"q6_k", 18}, {"iq4_nl", 25}, {"iq4_xs", 30}};
constexpr uint32_t kQuantizationVersion = 2;

// How the tensors of a checkpoint go back into those of its file.
class Arrangement {
 public:
  Arrangement(const GgufFile& file, std::vector<ListedTensor> listed, const Checkpoint& original)
      : file_(file), listed_(std::move(listed)), original_(original) {
    std::map<std::string, std::vector<std::string>> by_origin;
    for (const auto& [name, tensor] : original.tensors) {
      by_origin[tensor.name_in_file].push_back(name);
      if (tensor.shape.size() > 1 && name.ends_with(".weight")) kept_.insert(name);
    }
    for (const ListedTensor& whole : listed_) {
      const std::vector<std::string>& names = by_origin[whole.name];
      if (!Covers(names, whole)) continue;
      pieces_[whole.name] = names;
      for (const std::string& name : names) kept_.erase(name);
    }
  }

  // Those that are not simply rows of a tensor in the file, or whose siblings the model drops.
  const std::set<std::string>& kept() const { return kept_; }

  // It refers to `result`, whose values it reads only when it is written.
  absl::StatusOr<GgufOutput> Describe(const Checkpoint& result) const {
    GgufOutput output = {file_};
    std::map<std::string, int64_t> values;  // By the format that they were given.
    for (const ListedTensor& whole : listed_) {
      ASSIGN_OR_RETURN(const Format* changed, NewFormat(whole, result));
      const std::string type = changed ? absl::AsciiStrToUpper(changed->name) : whole.type;
      const Format* format = FindFormat(absl::AsciiStrToLower(type));
      const std::optional<uint32_t> id = GgufTypeId(type);
      // Nothing has checked the tensors that the text model does not use.
      const int64_t room = std::ssize(whole.room.bytes);
      const int64_t bytes = format ? format->Bytes(CountValues(whole.shape)) : room;
      if (!id || (!changed && (bytes < 0 || bytes > room))) {
        return Invalid(whole.path, ": tensor ", whole.name, " is damaged or has an unknown type; ",
                       "download or convert the model again");
      }
      output.tensors.push_back({whole.name, whole.shape, *id, bytes, [=, this, &whole, &result] {
                                  if (changed) return Join(pieces_.at(whole.name), result, bytes);
                                  return FileSlice{whole.room.file, whole.room.bytes.first(bytes)};
                                }});
      if (changed) values[changed->name] += CountValues(whole.shape);
    }
    if (values.empty()) return output;
    const auto most = std::ranges::max_element(values, {}, [](auto& v) { return v.second; });
    const auto* label =
        std::ranges::find(kFileTypes, most->first, [](auto& type) { return type.first; });
    output.changed_keys = {{"general.file_type", label->second},
                           {"general.quantization_version", kQuantizationVersion}};
    return output;
  }

 private:
  bool Covers(const std::vector<std::string>& names, const ListedTensor& whole) const {
    if (names.empty() || whole.shape.size() < 2 || CountValues(whole.shape) <= 0) return false;
    int64_t rows = 0;
    for (const std::string& name : names) {
      const StoredTensor& tensor = original_.tensors.at(name);
      if (tensor.shape.back() != whole.shape.back()) return false;
      const Assembly piece = AsRows(tensor);
      if (piece.compute || piece.blocks > 1 || piece.matrices.size() > 1) return false;
      rows += piece.rows;
    }
    return rows * whole.shape.back() == CountValues(whole.shape);
  }

  // Null if it stays as it is.
  absl::StatusOr<const Format*> NewFormat(const ListedTensor& whole,
                                          const Checkpoint& result) const {
    const auto found = pieces_.find(whole.name);
    if (found == pieces_.end()) return nullptr;
    const std::vector<std::string>& names = found->second;
    const Format* format = result.tensors.at(names[0]).format;
    for (const std::string& name : names) {
      if (result.tensors.at(name).format == format) continue;
      return absl::InternalError(Cat("the pieces of ", whole.name, " got different formats"));
    }
    return format == original_.tensors.at(names[0]).format ? nullptr : format;
  }

  FileSlice Join(const std::vector<std::string>& names, const Checkpoint& result,
                 int64_t bytes) const {
    if (names.size() == 1) return result.tensors.at(names[0]).data;
    std::vector<std::byte> whole(bytes);
    for (const std::string& name : names) {
      const StoredTensor& piece = result.tensors.at(name);
      const Assembly places = AsRows(original_.tensors.at(name));
      const int64_t row_bytes = piece.format->Bytes(piece.shape.back());
      for (int64_t row = 0; row < places.rows; ++row) {
        std::ranges::copy(piece.data.bytes.subspan(row * row_bytes, row_bytes),
                          &whole[places.selection.SourceRow(row) * row_bytes]);
      }
    }
    return InMemory(std::move(whole));
  }

  const GgufFile& file_;
  std::vector<ListedTensor> listed_;
  const Checkpoint& original_;
  std::map<std::string, std::vector<std::string>> pieces_;  // By the name in the file.
  std::set<std::string> kept_;
};

}  // namespace

absl::StatusOr<Quantized> QuantizeGguf(std::string_view model, const std::filesystem::path& output,
                                       const LoadOptions& options) {
  ASSIGN_OR_RETURN(const QuantizeRequest request, QuantizeRequest::Parse(options.compile.quantize));
  if (!request.format.empty() && !GgufTypeId(absl::AsciiStrToUpper(request.format))) {
    return Invalid("GGUF has no type for ", request.format, "; use `lathe compile --quantize ",
                   request.format, "`, or a format such as q4_k");
  }
  RETURN_IF_ERROR(CheckCalibration(options.compile));
  // A trial, so that a bad path fails before any download.
  RETURN_IF_ERROR(AtomicFile::Create(output).status());
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  RETURN_IF_ERROR(source->RefuseToOverwrite(output));
  ASSIGN_OR_RETURN(const Checkpoint original, ReadStoredCheckpoint(*source));
  if (original.container != "GGUF") {
    return Invalid(source->path(), " is not a GGUF file, whose metadata the output would keep; ",
                   "convert it to an F16 or BF16 GGUF first, or use `lathe compile --quantize`");
  }
  ASSIGN_OR_RETURN(const GgufFile file, OpenFirstGgufPart(original.path));
  ASSIGN_OR_RETURN(std::vector<ListedTensor> listed, ListGgufTensors(file));
  const Arrangement arrangement(file, std::move(listed), original);
  RETURN_IF_ERROR(arrangement.Describe(original).status());
  if (const std::set<std::string>& kept = arrangement.kept(); !kept.empty()) {
    RETURN_IF_ERROR(source->FallBack(
        Cat("quantization: ", kept.size(), " matrices such as ", *kept.begin(), " stay as stored ",
            "(the file arranges them otherwise than the model uses them)")));
  }

  const auto size = [&](const Checkpoint& checkpoint) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const GgufOutput described, arrangement.Describe(checkpoint));
    return described.Size();
  };
  ASSIGN_OR_RETURN(Quantized result, Quantize(*source, original,
                                              {options.compile.quantize, options.compile.calibrate,
                                               size, arrangement.kept()}));
  ASSIGN_OR_RETURN(const GgufOutput described, arrangement.Describe(result.checkpoint));
  ASSIGN_OR_RETURN(AtomicFile written, AtomicFile::Create(output));
  RETURN_IF_ERROR(described.Write(written));
  RETURN_IF_ERROR(written.Commit());
  return result;
}

}  // namespace lathe
