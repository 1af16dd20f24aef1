#include <algorithm>

#include "frontends/model_file.h"
#include "frontends/rope.h"
#include "frontends/safetensors/folder.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr SizeKeys kSizeKeys = {
    .hidden_size = "hidden_size",
    .ffn_size = "intermediate_size",
    .layers = "num_hidden_layers",
    .heads = "num_attention_heads",
    .kv_heads = "num_key_value_heads",
    .head_size = "head_dim",
    .max_context = "max_position_embeddings",
    .norm_epsilon = "rms_norm_eps",
    .experts = "num_local_experts",
};

// The one kind of attention that every layer has, or empty if the config lists none.
std::string ReadLayerType(const Settings& text) {
  const std::vector<std::string> types = text.Strings("layer_types");
  if (types.empty()) return "";
  if (!std::equal(types.begin() + 1, types.end(), types.begin()) ||
      (types[0] != "full_attention" && types[0] != "sliding_attention")) {
    text.Refuse("layer_types", "layers must be all full_attention or all sliding_attention");
  }
  return types[0];
}

// The object that holds the rope's settings, under its old name or its new one.
Settings FindRopeObject(const Settings& text, const ModelConfig& config) {
  Settings rope = text.Object("rope_scaling");
  if (rope.Keys().empty()) rope = text.Object("rope_parameters");
  if (!rope.Has("full_attention") && !rope.Has("sliding_attention")) return rope;
  const char* layer_type = config.sliding_window > 0 ? "sliding_attention" : "full_attention";
  if (!rope.Has(layer_type)) rope.Refuse(layer_type, "this model's layers are of that type");
  return rope.Object(layer_type);
}

RopeSettings ReadRope(const Settings& text, const ModelConfig& config, const Defaults& defaults) {
  const Settings object = FindRopeObject(text, config);
  const auto holder = [&](std::string_view key) { return object.Has(key) ? object : text; };
  const auto factor = [&](std::string_view key, std::optional<double> fallback = {}) {
    return object.Real(key, kLeastRopeFactor, kGreatestRopeFactor, fallback);
  };
  constexpr std::string_view kPartial = "partial_rotary_factor";
  if (holder(kPartial).Real(kPartial, 0, 1, 1) != 1) {
    holder(kPartial).Refuse(kPartial, "partial rotary embedding is not supported");
  }
  RopeSettings rope;
  rope.theta = holder("rope_theta")
                   .Real("rope_theta", kLeastRopeTheta, kGreatestRopeFactor, defaults.rope_theta);
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context =
      (text.Has(kOriginal) ? text : object).Integer(kOriginal, 1, INT32_MAX, config.max_context);

  const char* kind_key = object.Has("rope_type") ? "rope_type" : "type";
  const std::string kind = object.String(kind_key, "default");
  if (kind == "linear") {
    rope.kind = RopeSettings::Kind::kLinear;
    rope.factor = factor("factor");
  } else if (kind == "llama3") {
    rope.kind = RopeSettings::Kind::kLlama3;
    rope.factor = factor("factor");
    rope.low_frequency_factor = factor("low_freq_factor");
    rope.high_frequency_factor =
        object.Real("high_freq_factor", rope.low_frequency_factor, kGreatestRopeFactor);
  } else if (kind == "yarn") {
    rope.kind = RopeSettings::Kind::kYarn;
    rope.factor = factor("factor", static_cast<double>(config.max_context) /
                                       static_cast<double>(rope.original_context));
    rope.beta_fast = factor("beta_fast", rope.beta_fast);
    rope.beta_slow = factor("beta_slow", rope.beta_slow);
    rope.truncate = object.Bool("truncate", true);
    rope.mscale = object.Real("mscale", 0, kGreatestRopeFactor, 0);
    rope.mscale_all_dim = object.Real("mscale_all_dim", 0, kGreatestRopeFactor, 0);
    if (object.Has("attention_factor")) rope.attention_factor = factor("attention_factor");
  } else if (kind != "default" && kind != "dynamic") {
    // Dynamic scaling starts past max_position_embeddings, where the context ends.
    object.Refuse(kind_key, "the supported kinds are: default, linear, dynamic, llama3, yarn");
  }
  return rope;
}

}  // namespace

absl::StatusOr<FolderConfig> ReadFolderConfig(const std::filesystem::path& folder) {
  if (!IsPresent(folder / kConfigFile)) {
    if (IsPresent(folder / "adapter_config.json")) {
      return Invalid(folder,
                     " holds an adapter (LoRA); merge it into its base model and give that");
    }
    return Invalid(folder / kConfigFile, " is missing; safetensors weights need it beside them");
  }
  ASSIGN_OR_RETURN(const Settings root, Settings::Read(folder / kConfigFile));
  const bool wrapped = root.Has("text_config");
  const Settings text = wrapped ? root.Object("text_config") : root;
  const Architecture* architecture =
      ReadArchitecture(text, "model_type", &Architecture::model_type);
  Quantizations quantizations = ReadQuantizations(root);
  if (quantizations.empty()) quantizations = ReadQuantizations(text);
  RETURN_IF_ERROR(root.status());

  const Defaults& defaults = architecture->defaults;
  ModelConfig config = ReadSizes(text, kSizeKeys, defaults);
  config.family = architecture->family;
  config.vocabulary = text.Integer("vocab_size", 1, kWidest, defaults.vocabulary);
  config.tied_head = text.Bool("tie_word_embeddings", defaults.tied_head) ||
                     root.Bool("tie_word_embeddings", false);
  if (ReadLayerType(text) != "full_attention" && defaults.sliding_window > 0 &&
      !text.IsNull("sliding_window")) {
    config.sliding_window = text.Integer("sliding_window", 1, INT32_MAX, defaults.sliding_window);
  }
  if (const std::string act = text.String("hidden_act", "silu"); act != "silu" && act != "swish") {
    text.Refuse("hidden_act", "the only supported activation is silu");
  }
  config.rope = ComputeRope(ReadRope(text, config, defaults), config.head_size);
  const int64_t draft_layers = text.Integer("num_nextn_predict_layers", 0, kDeepest, 0);
  RETURN_IF_ERROR(root.status());
  return FolderConfig{architecture, std::move(config), draft_layers, std::move(quantizations)};
}

}  // namespace lathe
