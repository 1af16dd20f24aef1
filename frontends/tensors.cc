#include "frontends/tensors.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frontends/model_file.h"
#include "frontends/mtp.h"
#include "support/printable.h"
#include "support/status.h"

namespace lathe {
namespace {

// Far beyond any real tensor, and small enough that its size in bytes cannot overflow.
constexpr int64_t kMostValues = int64_t{1} << 56;
constexpr size_t kLongestName = 1024;
constexpr size_t kHighestRank = 16;

// By the first word of a tensor's name, after any "model.".
constexpr std::pair<std::string_view, std::string_view> kOtherParts[] = {
    {"v", "vision"},
    {"mm", "vision"},
    {"vision_tower", "vision"},
    {"vision_model", "vision"},
    {"visual", "vision"},
    {"embed_vision", "vision"},
    {"vision_embedder", "vision"},
    {"multi_modal_projector", "vision"},
    {"mm_projector", "vision"},
    {"connector", "vision"},
    {"image_newline", "vision"},
    {"a", "audio"},
    {"audio_tower", "audio"},
    {"embed_audio", "audio"},
    {"mtp", "draft-head"},
    {"medusa_head", "draft-head"},
};

// Empty for the text model.
std::string_view PartOf(const std::string& name, int64_t layers, int64_t draft_layers) {
  std::vector<std::string> words = absl::StrSplit(name, '.');
  while (words.size() > 1 && (words[0] == "model" || words[0] == "language_model")) {
    words.erase(words.begin());
  }
  for (const auto& [word, part] : kOtherParts) {
    if (words[0] == word) return part;
  }
  int64_t layer = 0;
  const bool drafts = words.size() > 1 && absl::SimpleAtoi(words[1], &layer) && layer >= layers &&
                      layer < layers + draft_layers;
  return drafts ? "draft-head" : "";
}

std::string SupportedTypes() {
  return absl::StrJoin(AllFormats(), ", ", [](std::string* out, const Format* format) {
    out->append(absl::AsciiStrToUpper(format->name));
  });
}

}  // namespace

absl::Status CheckNameAndRank(const ListedTensor& listed) {
  const auto damaged = [&](const auto&... cause) {
    return Damaged(listed.path, Cat("tensor ", Quote(listed.name), " has ", cause...));
  };
  if (listed.name.size() > kLongestName) return damaged("a name of over ", kLongestName, " bytes");
  if (HasControlCharacter(listed.name)) return damaged("a control character in its name");
  if (listed.shape.size() > kHighestRank) return damaged("over ", kHighestRank, " dimensions");
  return absl::OkStatus();
}

absl::Status AddTensor(const ListedTensor& listed, const std::string& name,
                       Checkpoint& checkpoint) {
  const std::string tensor = "tensor " + Quote(listed.name);
  const Format* format = FindFormat(absl::AsciiStrToLower(listed.type));
  if (format == nullptr) {
    return Invalid(listed.path, ": ", tensor, " has the unsupported type ", Quote(listed.type),
                   "; use a file whose types are among ", SupportedTypes());
  }
  const std::string shaped = Cat(tensor, " of shape [", absl::StrJoin(listed.shape, ", "), "]");
  int64_t values = 1;
  for (const int64_t side : listed.shape) {
    if (side < 0 || __builtin_mul_overflow(values, side, &values) || values > kMostValues) {
      return Damaged(listed.path, Cat(shaped, " is impossibly large"));
    }
  }
  if ((listed.shape.empty() ? 1 : listed.shape.back()) % format->block_values != 0) {
    return Damaged(listed.path,
                   Cat(shaped, " has rows that are not whole ", listed.type, " blocks"));
  }
  const int64_t size = format->Bytes(values);
  const int64_t room = std::ssize(listed.room.bytes);
  if (size > room || room - size > listed.padding) {
    const std::string cause = Cat(shaped, " needs ", size, " bytes and has ", room);
    return size > room ? Truncated(listed.path, cause) : Damaged(listed.path, cause);
  }
  StoredTensor stored{
      listed.name, listed.shape, format, {listed.room.file, listed.room.bytes.first(size)}};
  if (!checkpoint.tensors.emplace(name, std::move(stored)).second) {
    return Damaged(listed.path, Cat(tensor, " appears twice"));
  }
  return absl::OkStatus();
}

void BorrowEmbeddingAndHead(const Checkpoint& target, Checkpoint& drafter) {
  for (const auto& [name, tensor] : target.tensors) {
    if (!name.starts_with("token_embd.") && !name.starts_with("output.")) continue;
    drafter.tensors[name] = tensor;
    for (const std::string& companion : {tensor.order, tensor.basis.signs}) {
      if (!companion.empty()) drafter.tensors[companion] = target.tensors.at(companion);
    }
  }
}

StoredTensor VectorTensor(std::string name, std::vector<float> values) {
  return {std::move(name), {std::ssize(values)}, FindFormat("f32"), InMemory(std::move(values))};
}

std::vector<ListedTensor> SkipOtherParts(std::vector<ListedTensor>& tensors, int64_t draft_layers,
                                         Checkpoint& checkpoint) {
  std::vector<ListedTensor> head;
  std::map<std::string_view, int64_t> skipped;
  std::erase_if(tensors, [&](const ListedTensor& tensor) {
    const std::string_view part =
        PartOf(tensor.name, std::ssize(checkpoint.config.layers), draft_layers);
    if (part == "draft-head" && KnowsMtpHead(checkpoint.config) &&
        tensor.name.find("medusa_head") == std::string::npos) {
      head.push_back(tensor);
    } else if (!part.empty()) {
      ++skipped[part];
    }
    return !part.empty();
  });
  for (const auto& [part, count] : skipped) {
    checkpoint.notices.push_back(Cat("skipped ", count, " ", part,
                                     count == 1 ? " tensor" : " tensors",
                                     "; only the text model runs"));
  }
  return head;
}

}  // namespace lathe
