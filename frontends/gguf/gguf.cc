#include "frontends/gguf/gguf.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "frontends/arrange.h"
#include "frontends/gguf/parts.h"
#include "frontends/model_file.h"
#include "frontends/raw_checkpoint.h"
#include "frontends/rotation.h"
#include "frontends/tensors.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// By id, retired ones included.
constexpr std::string_view kTypeNames[] = {
    "F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
    "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
    "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
    "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
    "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
    "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",    "Q1_0",
    "Q2_0"};

std::string TypeName(uint32_t id) {
  if (id == 142 || id == 143) return id == 142 ? "PQ2_0" : "PTQ1_0";  // Of Prism's fork.
  return id < std::size(kTypeNames) ? std::string(kTypeNames[id]) : Cat("ggml type ", id);
}

// Siblings are looked for beside the given name first, as a cache links each to a nameless blob.
absl::StatusOr<std::vector<fs::path>> FindParts(const GgufFile& given) {
  ASSIGN_OR_RETURN(const int64_t count, given.Integer("split.count", 1));
  if (count <= 1) return std::vector{given.path()};
  std::vector<fs::path> best;
  std::error_code not_a_link;
  for (fs::path name = given.path(); !not_a_link;
       name = name.parent_path() / fs::read_symlink(name, not_a_link)) {
    std::vector<fs::path> parts = GgufParts(name);
    if (std::ssize(parts) != count) continue;
    if (std::ranges::all_of(parts, IsPresent)) return parts;
    if (best.empty()) best = std::move(parts);
  }
  if (!best.empty()) return best;
  return Invalid(given.path(), " is one of ", count, " parts, but its name does not lead to the ",
                 "others; restore the parts' names, which end like -00001-of-0000N.gguf");
}

absl::StatusOr<GgufFile> OpenPart(const GgufFile& given, const std::vector<fs::path>& parts,
                                  int64_t index) {
  if (parts.size() == 1) return given;
  const fs::path& path = parts[index];
  if (!IsPresent(path)) {
    return Invalid(path, " is missing; the model has ", parts.size(),
                   " parts, and all must be in one folder");
  }
  ASSIGN_OR_RETURN(GgufFile part, path == given.path() ? given : GgufFile::Open(path));
  ASSIGN_OR_RETURN(const int64_t number, part.Integer("split.no"));
  ASSIGN_OR_RETURN(const int64_t count, part.Integer("split.count"));
  if (number == index && count == std::ssize(parts)) return part;
  return Damaged(path,
                 Cat("it is not part ", index + 1, " of ", parts.size(), " as its name says"));
}

// Tensors lie back to back, so where the next one starts checks each one's type and shape.
absl::Status ListTensors(const GgufFile& part, std::vector<ListedTensor>& listed) {
  std::vector<GgufTensorRecord> records = part.tensors();
  // An empty tensor shares its offset with the one after it.
  std::ranges::sort(records, {}, [](const GgufTensorRecord& record) {
    return std::pair(record.offset, -std::ranges::count(record.shape, 0));
  });
  const auto& [file, data] = part.data();
  for (size_t i = 0; i < records.size(); ++i) {
    const GgufTensorRecord& record = records[i];
    const bool last = i + 1 == records.size();
    if (record.offset > data.size()) {
      return Truncated(part.path(), Cat("it ends before tensor ", Quote(record.name)));
    }
    if (record.offset % part.alignment() != 0) {
      return Damaged(part.path(), Cat("tensor ", Quote(record.name), " is not aligned"));
    }
    const size_t end = last ? data.size() : std::min(records[i + 1].offset, data.size());
    listed.push_back({part.path(),
                      std::string(record.name),
                      TypeName(record.type),
                      record.shape,
                      {file, data.subspan(record.offset, end - record.offset)},
                      last ? INT64_MAX : part.alignment() - 1});
    RETURN_IF_ERROR(CheckNameAndRank(listed.back()));
  }
  return absl::OkStatus();
}

absl::Status AddTensors(const std::vector<ListedTensor>& listed, Checkpoint& checkpoint) {
  for (const ListedTensor& tensor : listed) {
    if (tensor.name.ends_with(".input_scale")) continue;  // For activations in NVFP4.
    RETURN_IF_ERROR(AddTensor(tensor, tensor.name, checkpoint));
  }
  return absl::OkStatus();
}

// The converter stores Llama 3's rope scaling as a tensor that divides each frequency, and so too
// Gemma 4's proportional rope, with a huge number for the pairs that stand still.
absl::Status FoldRopeDivisors(const Hyperparameters& keys, Checkpoint& checkpoint) {
  const auto node = checkpoint.tensors.extract("rope_freqs.weight");
  if (node.empty()) return absl::OkStatus();
  const StoredTensor& tensor = node.mapped();
  std::vector<float>& frequencies = checkpoint.config.attention.rope.frequencies;
  if (tensor.shape != std::vector<int64_t>{std::ssize(frequencies)}) {
    return Damaged(checkpoint.path,
                   Cat(node.key(), " should hold ", frequencies.size(), " values"));
  }
  const std::vector<float> divisors = tensor.format->Decode(tensor.data.bytes);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = divisors[i] >= 1e30F ? 0 : frequencies[i] / divisors[i];
    if (divisors[i] <= 0 || !std::isfinite(frequencies[i])) {
      return Damaged(checkpoint.path, Cat(node.key(), " holds ", divisors[i]));
    }
  }
  if (!keys.Knows("rope_local_base_freq")) checkpoint.config.sliding.rope.frequencies = frequencies;
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountRows(const Checkpoint& checkpoint, const char* table, int64_t least) {
  const auto found = checkpoint.tensors.find(table);
  if (found == checkpoint.tensors.end()) {
    return Invalid(checkpoint.path, " has no tensor ", table, "; give a whole model");
  }
  const std::vector<int64_t>& shape = found->second.shape;
  if (shape.size() == 2 && shape[0] >= least && shape[0] <= kWidest) return shape[0];
  return Damaged(checkpoint.path, Cat(table, " is not a matrix with a row for each token"));
}

// No key says that Gemma 4's full layers project only keys, but then none of them has attn_v.
void FindValuesFromKeys(Checkpoint& checkpoint) {
  std::vector<LayerConfig*> full;
  for (size_t i = 0; i < checkpoint.config.layers.size(); ++i) {
    LayerConfig& layer = checkpoint.config.layers[i];
    if (layer.kind != LayerConfig::Kind::kFull || layer.cache_from >= 0) continue;
    for (const char* module : {".attn_v", ".attn_qkv"}) {
      if (checkpoint.tensors.contains(Cat("blk.", i, module, ".weight"))) return;
    }
    full.push_back(&layer);
  }
  for (LayerConfig* layer : full) layer->values_from_keys = true;
}

}  // namespace

absl::StatusOr<GgufFile> OpenFirstGgufPart(const fs::path& path) {
  ASSIGN_OR_RETURN(const GgufFile given, GgufFile::Open(path));
  ASSIGN_OR_RETURN(const std::vector<fs::path> parts, FindParts(given));
  return OpenPart(given, parts, 0);
}

absl::StatusOr<std::vector<ListedTensor>> ListGgufTensors(const GgufFile& first) {
  std::vector<ListedTensor> listed;
  ASSIGN_OR_RETURN(const std::vector<fs::path> parts, FindParts(first));
  for (int64_t index = 0; index < std::ssize(parts); ++index) {
    ASSIGN_OR_RETURN(const GgufFile part, OpenPart(first, parts, index));
    RETURN_IF_ERROR(ListTensors(part, listed));
  }
  ASSIGN_OR_RETURN(const int64_t total, first.Integer("split.tensors.count", std::ssize(listed)));
  if (parts.size() > 1 && total != std::ssize(listed)) {
    return Damaged(first.path(), Cat("its parts hold ", listed.size(), " tensors, not ", total));
  }
  return listed;
}

std::optional<uint32_t> GgufTypeId(std::string_view type) {
  for (uint32_t id = 0; id <= UINT8_MAX; ++id) {
    if (TypeName(id) == type) return id;
  }
  return std::nullopt;
}

absl::StatusOr<RawCheckpoint> OpenRawGguf(const fs::path& path) {
  ASSIGN_OR_RETURN(const GgufFile first, OpenFirstGgufPart(path));
  Checkpoint checkpoint{.path = first.path(), .container = "GGUF"};
  const Settings keys = Settings::FromGguf(first, "");
  checkpoint.config.max_context = keys.Integer(
      keys.String("general.architecture", "") + ".context_length", 1, INT32_MAX, kUnstatedContext);
  RETURN_IF_ERROR(keys.status());
  ASSIGN_OR_RETURN(const std::vector<ListedTensor> listed, ListGgufTensors(first));
  ASSIGN_OR_RETURN(const auto rotation, StoredRotation::FromGguf(first, listed));
  for (const ListedTensor& tensor : listed) {
    RETURN_IF_ERROR(AddTensor(tensor, tensor.name, checkpoint));
  }
  RETURN_IF_ERROR(rotation.Mark(checkpoint));
  return RawCheckpoint{std::move(checkpoint), keys};
}

absl::StatusOr<Checkpoint> OpenGguf(const fs::path& path) {
  ASSIGN_OR_RETURN(const GgufFile first, OpenFirstGgufPart(path));
  ASSIGN_OR_RETURN(const GgufConfig stated, ReadGgufConfig(first));
  const Hyperparameters& keys = stated.keys;
  Checkpoint checkpoint{.path = first.path(), .container = "GGUF", .config = stated.model};
  ModelConfig& config = checkpoint.config;

  ASSIGN_OR_RETURN(std::vector<ListedTensor> listed, ListGgufTensors(first));
  ASSIGN_OR_RETURN(const auto rotation, StoredRotation::FromGguf(first, listed));
  auto head = SkipOtherParts(listed, keys.Integer(kDraftLayers, 0, kDeepest, 0), checkpoint);
  if (!head.empty()) {
    checkpoint.read_mtp_head = [architecture = &keys.architecture(), rotation,
                                head = std::move(head)](Checkpoint& drafter) -> absl::Status {
      RETURN_IF_ERROR(AddTensors(head, drafter));
      RETURN_IF_ERROR(Arrange(*architecture, drafter));
      return rotation.Mark(drafter);
    };
  }
  RETURN_IF_ERROR(AddTensors(listed, checkpoint));
  RETURN_IF_ERROR(FoldRopeDivisors(keys, checkpoint));
  ASSIGN_OR_RETURN(config.vocabulary, CountRows(checkpoint, kEmbeddingName, 1));
  if (config.layer_embedding.size > 0) {
    ASSIGN_OR_RETURN(config.layer_embedding.vocabulary,
                     CountRows(checkpoint, "per_layer_token_embd.weight", config.vocabulary));
  }
  config.tied_head = !checkpoint.tensors.contains(kHeadName);
  // The first files of GLM-4.7-Flash name no gating function. Only sigmoid routing has this bias.
  if (keys.Integer({"", "expert_gating_func"}, 0, 2, 0) == 0 && keys.Knows("scoring_func")) {
    config.experts.sigmoid |=
        checkpoint.tensors.contains(Cat("blk.", config.layers.size() - 1, ".exp_probs_b.bias"));
  }
  if (keys.Knows("attention_k_eq_v")) FindValuesFromKeys(checkpoint);
  RETURN_IF_ERROR(Arrange(keys.architecture(), checkpoint));
  RETURN_IF_ERROR(rotation.Mark(checkpoint));
  return checkpoint;
}

}  // namespace lathe
