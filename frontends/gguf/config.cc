#include "frontends/architectures.h"
#include "frontends/gguf/gguf.h"
#include "frontends/rope.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr SizeKeys kSizeKeys = {
    .hidden_size = "embedding_length",
    .ffn_size = "feed_forward_length",
    .layers = "block_count",
    .heads = "attention.head_count",
    .kv_heads = "attention.head_count_kv",
    .head_size = "attention.key_length",
    .max_context = "context_length",
    .norm_epsilon = "attention.layer_norm_rms_epsilon",
    .experts = "expert_count",
};

RopeConfig ReadRope(const Settings& keys, const ModelConfig& config, const Defaults& defaults) {
  if (keys.Integer("rope.dimension_count", 0, kWidest, config.head_size) != config.head_size) {
    keys.Refuse("rope.dimension_count",
                Cat("partial rotary embedding is not supported; it must equal the head size, ",
                    config.head_size));
  }
  // Writers put zero for a factor that is not set.
  const auto factor = [&](std::string_view key, double fallback) {
    if (keys.Real(key, 0, kGreatestRopeFactor, 0) == 0) return fallback;
    return keys.Real(key, kLeastRopeFactor, kGreatestRopeFactor);
  };
  RopeSettings rope;
  rope.theta =
      keys.Real("rope.freq_base", kLeastRopeTheta, kGreatestRopeFactor, defaults.rope_theta);
  rope.factor = factor("rope.scaling.factor", factor("rope.scale_linear", 1));
  const std::string kind = keys.String("rope.scaling.type", "linear");
  if (kind == "linear") {
    rope.kind = RopeSettings::Kind::kLinear;
  } else if (kind == "yarn") {
    rope.kind = RopeSettings::Kind::kYarn;
    rope.original_context =
        keys.Integer("rope.scaling.original_context_length", 1, INT32_MAX, config.max_context);
    rope.beta_fast = factor("rope.scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = factor("rope.scaling.yarn_beta_slow", rope.beta_slow);
    if (const double stated = factor("rope.scaling.yarn_attn_factor", 0); stated != 0) {
      rope.attention_factor = stated;
    }
    if (factor("rope.scaling.yarn_log_multiplier", 0) != 0) {
      keys.Refuse("rope.scaling.yarn_log_multiplier", "this architecture has no such setting");
    }
  } else if (kind != "none") {
    keys.Refuse("rope.scaling.type", "the supported kinds are: none, linear, yarn");
  }
  RopeConfig result = ComputeRope(rope, config.head_size);
  result.magnitude *= static_cast<float>(factor("rope.scaling.attn_factor", 1));
  return result;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadGgufConfig(const GgufFile& file) {
  const Settings general = Settings::FromGguf(file, "general.");
  const std::string type = general.String("type", "model");
  if (type == "mmproj" || general.String("architecture", "") == "clip") {
    return Invalid(file.path(), " is a multimodal projector (mmproj); give the text model's file");
  }
  if (type == "adapter") {
    return Invalid(file.path(),
                   " is an adapter (LoRA); merge it into its base model and give that");
  }
  if (type == "imatrix") {
    return Invalid(file.path(), " is an importance matrix; give the model's file");
  }
  const Architecture* architecture =
      ReadArchitecture(general, "architecture", &Architecture::gguf_name);
  RETURN_IF_ERROR(general.status());

  // Unlike config.json, a GGUF never leaves out a size because it is the usual one.
  const Settings keys = Settings::FromGguf(file, Cat(architecture->gguf_name, "."));
  ModelConfig config =
      ReadSizes(keys, kSizeKeys, {.norm_epsilon = architecture->defaults.norm_epsilon});
  config.family = architecture->family;
  config.layers -= keys.Integer("nextn_predict_layers", 0, config.layers - 1, 0);
  config.sliding_window = keys.Integer("attention.sliding_window", 0, INT32_MAX, 0);
  if (keys.Integer("attention.value_length", 1, kWidest, config.head_size) != config.head_size) {
    keys.Refuse("attention.value_length", Cat("it must equal the key length, ", config.head_size));
  }
  if (!keys.Bool("attention.causal", true)) {
    keys.Refuse("attention.causal", "only causal language models are supported");
  }
  config.rope = ReadRope(keys, config, architecture->defaults);
  config.rope.adjacent_pairs = architecture->adjacent_pairs_in_gguf;
  RETURN_IF_ERROR(keys.status());
  return config;
}

}  // namespace lathe
