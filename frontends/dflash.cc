#include "frontends/dflash.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "frontends/raw_checkpoint.h"
#include "frontends/safetensors/folder.h"
#include "frontends/safetensors/names.h"
#include "frontends/tensors.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostRows = 256;
constexpr int64_t kMostTaps = 64;

// A key in dflash_config beats the one beside it.
Settings Holder(const Settings& root, std::string_view key) {
  const Settings own = root.Object(kDFlashKey);
  return !own.Has(key) && root.Has(key) ? root : own;
}

int64_t Integer(const Settings& root, std::string_view key, int64_t low, int64_t high,
                std::optional<int64_t> fallback = {}) {
  return Holder(root, key).Integer(key, low, high, fallback);
}

float Factor(const Settings& root, std::string_view key, double fallback) {
  return static_cast<float>(Holder(root, key).Real(key, 0, 1e15, fallback));
}

absl::Status CheckFit(const fs::path& path, const Settings& root, const ModelConfig& drafter,
                      const ModelConfig& target) {
  const auto check = [&](std::string_view what, int64_t own, int64_t targets) -> absl::Status {
    if (own == targets) return absl::OkStatus();
    return Invalid(path, " drafts for a ", what, " of ", own, ", and this model has one of ",
                   targets, "; use a drafter that was trained for this model");
  };
  RETURN_IF_ERROR(check("vocabulary", drafter.vocabulary, target.vocabulary));
  RETURN_IF_ERROR(check("width", drafter.hidden_size, target.hidden_size));
  const int64_t depth = std::ssize(target.layers);
  return check("depth", root.Integer("num_target_layers", 1, kDeepest, depth), depth);
}

// If none are listed, each of the drafter's layers has one, from the second to the third last.
std::vector<int64_t> ReadTargetLayers(const Settings& root, int64_t count, int64_t depth) {
  constexpr std::string_view kKey = "target_layer_ids";
  const Settings holder = Holder(root, kKey);
  std::vector<int64_t> layers = holder.Integers(kKey);
  for (int64_t i = 0; !holder.Has(kKey) && i < count; ++i) {
    layers.push_back(count == 1 ? depth / 2 : std::lrint(1 + 1.0 * i * (depth - 4) / (count - 1)));
  }
  const auto exists = [&](int64_t layer) { return layer >= 0 && layer < depth; };
  if (layers.empty() || std::ssize(layers) > depth || !std::ranges::all_of(layers, exists)) {
    holder.Refuse(kKey, Cat("it must list some of the model's layers, 0 to ", depth - 1,
                            "; use a drafter that was trained for this model"));
  }
  return layers;
}

// The second version has the convolutions and the selector.
void ReadBlock(const Settings& root, ModelConfig& c) {
  const auto has = [&](std::string_view key) { return Holder(root, key).Has(key); };
  BlockConfig& block = c.block;
  block.rows = Integer(root, "block_size", 2, kMostRows, 16);
  block.mask_token = Integer(root, "mask_token_id", 0, c.vocabulary - 1);
  if (has("conv_kernel_size")) {
    constexpr std::string_view kGroup = "conv_group_size";
    block.taps = Integer(root, "conv_kernel_size", 1, kMostTaps);
    block.group_size = Integer(root, kGroup, 1, c.hidden_size);
    if (c.hidden_size % block.group_size != 0) {
      Holder(root, kGroup).Refuse(kGroup, Cat("it must divide the width, ", c.hidden_size));
    }
  }
  if (has("selector_rank")) {
    block.rank = Integer(root, "selector_rank", 1, 1 << 16);
    block.candidates = Integer(root, "selector_top_k", 1, c.vocabulary);
  }
  c.scales = {.embedding = Factor(root, "input_embedding_scale", 1),
              .logits = Factor(root, "output_multiplier", 1),
              .logit_cap = Factor(root, "final_logit_softcapping", 0)};
  // Unless the key says otherwise, only layers with a window are causal.
  c.attention.ahead = !root.Bool("is_causal", false);
  c.sliding.ahead = !root.Bool("is_causal", true);
  if (c.sliding.ahead && c.sliding.window > 0 && c.sliding.window < block.rows) {
    root.Refuse("sliding_window", Cat("it must hold a block of ", block.rows));
  }
}

absl::Status AddOwnTensors(Checkpoint stored, const Architecture& architecture,
                           Checkpoint& drafter) {
  const auto rename = [&](std::string name) {
    if (name.ends_with("_codebook.weight")) name.resize(name.rfind('.'));
    std::string own = GgufName(name, architecture);
    // The convolutions' modules have no name in GGUF.
    if (const size_t at = own.find("layers."); at != own.npos) own.replace(0, at + 6, "blk");
    return name.empty() ? name : "draft." + own;
  };
  const std::vector<int64_t> sides_by_taps = {2, drafter.config.block.taps,
                                              drafter.config.hidden_size};
  for (auto& [name, tensor] : stored.tensors) {
    const std::string own = rename(name);
    // As in the drafter's own code, the target's serve even if the file has copies.
    if (own.starts_with("draft.token_embd.") || own.starts_with("draft.output.")) continue;
    tensor.order = rename(tensor.order);
    tensor.basis.signs = rename(tensor.basis.signs);
    const bool floats = !tensor.assembly && !tensor.format->quantized();
    if (own.ends_with("_codebook") && !floats) {
      return Invalid(drafter.path, ": the tensor ", tensor.name_in_file, " is quantized; use a ",
                     "drafter whose codebooks are F32, F16 or BF16");
    }
    if (own.ends_with(".base_kernel") && floats && tensor.shape == sides_by_taps) {
      tensor.shape = {2 * tensor.shape[1] * tensor.shape[2]};
    }
    drafter.tensors[own] = std::move(tensor);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Checkpoint> OpenDFlash(const fs::path& path, const Checkpoint& target) {
  ASSIGN_OR_RETURN(RawCheckpoint raw, OpenRawCheckpoint(path));
  const Settings& root = raw.settings;
  if (raw.checkpoint.container != "safetensors" || !root.IsObject(kDFlashKey)) {
    return Invalid(path, " is no DFlash drafter: that is a folder of safetensors whose ",
                   kConfigFile, " has a ", kDFlashKey,
                   "; for a small model, use --draft model:PATH");
  }
  std::error_code error;
  ASSIGN_OR_RETURN(FolderConfig config,
                   ReadFolderConfig(fs::is_directory(path, error) ? path : path.parent_path()));
  if (config.architecture->model_type != "qwen3") {
    root.Refuse("model_type", "a DFlash drafter's layers must be those of 'qwen3'");
  }
  RETURN_IF_ERROR(CheckFit(path, root, config.model, target.config));

  Checkpoint drafter = {
      .path = path, .container = "safetensors", .config = std::move(config.model)};
  ModelConfig& c = drafter.config;
  c.family = "dflash";
  c.tied_head = target.config.tied_head;
  c.max_context = target.config.max_context;  // Past its own, it only guesses less well.
  drafter.target_taps =
      ReadTargetLayers(root, std::ssize(c.layers), std::ssize(target.config.layers));
  c.block.feature_width = std::ssize(drafter.target_taps) * c.hidden_size;
  ReadBlock(root, c);
  RETURN_IF_ERROR(root.status());
  RETURN_IF_ERROR(AddOwnTensors(std::move(raw.checkpoint), *config.architecture, drafter));
  BorrowEmbeddingAndHead(target, drafter);
  return drafter;
}

}  // namespace lathe
