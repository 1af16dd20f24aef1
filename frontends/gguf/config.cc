#include "frontends/gguf/gguf.h"
#include "support/status.h"

namespace lathe {
namespace {

RopeSettings ReadRope(const Hyperparameters& h, bool sliding, int64_t head_size,
                      int64_t max_context) {
  const Settings& keys = h.stated();
  // Writers put zero for a factor that is not set.
  const auto factor = [&](std::string_view key, double fallback) {
    if (keys.Real(key, 0, kGreatestRopeFactor, 0) == 0) return fallback;
    return keys.Real(key, kLeastRopeFactor, kGreatestRopeFactor);
  };
  const auto theta = [&](std::string_view key, double fallback) {
    return keys.Real(key, kLeastRopeTheta, kGreatestRopeFactor, fallback);
  };
  RopeSettings rope;
  const bool own_heads = sliding && keys.Has("attention.key_length_swa");
  const char* size = own_heads ? "rope.dimension_count_swa" : "rope.dimension_count";
  rope.size = keys.Integer(size, 2, head_size, head_size);
  if (rope.size % 2 != 0) keys.Refuse(size, "it must be even");
  if (rope.size != head_size && !h.Knows("partial_rotary_factor")) {
    keys.Refuse(size, Cat("this architecture has no partial rotary embedding; it must equal the ",
                          "head size, ", head_size));
  }
  // Gemma's sliding layers have a rope of their own, which is never scaled.
  const bool gemma = h.Knows("rope_local_base_freq");
  const bool local = sliding && gemma;
  if (gemma && !keys.Has("rope.freq_base")) {
    keys.Refuse("rope.freq_base",
                "Gemma needs it. Ollama's own files leave their rope unsaid; "
                "use one from llama.cpp's converter");
  }
  rope.theta = local ? 1e4 : theta("rope.freq_base", 1e4);
  if (sliding) rope.theta = theta("rope.freq_base_swa", rope.theta);
  if (local) return rope;

  rope.factor = factor("rope.scaling.factor", factor("rope.scale_linear", 1));
  rope.magnitude = factor("rope.scaling.attn_factor", 1);
  const std::string kind = keys.String("rope.scaling.type", "linear");
  if (kind == "linear") {
    rope.kind = RopeSettings::Kind::kLinear;
  } else if (kind == "yarn") {
    rope.kind = RopeSettings::Kind::kYarn;
    rope.original_context =
        keys.Integer("rope.scaling.original_context_length", 1, INT32_MAX, max_context);
    rope.beta_fast = factor("rope.scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = factor("rope.scaling.yarn_beta_slow", rope.beta_slow);
    rope.truncate = h.defaults().Object("rope_parameters").Bool("truncate", true);
    if (const double stated = factor("rope.scaling.yarn_attn_factor", 0); stated != 0) {
      rope.attention_factor = stated;
    }
    // The converter keeps a tenth of mscale_all_dim, and drops mscale, which is the same.
    constexpr std::string_view kMultiplier = "rope.scaling.yarn_log_multiplier";
    rope.mscale = rope.mscale_all_dim = 10 * factor(kMultiplier, 0);
    if (rope.mscale != 0 && !h.Knows("kv_lora_rank")) {
      keys.Refuse(kMultiplier, "this architecture has no such setting");
    }
    h.Allow("rope.scaling.yarn_ext_factor", {"1", "-1"});
  } else if (kind != "none") {
    keys.Refuse("rope.scaling.type", "the supported kinds are: none, linear, yarn");
  }
  return rope;
}

}  // namespace

absl::StatusOr<GgufConfig> ReadGgufConfig(const GgufFile& file) {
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
  const Architecture* architecture = ReadGgufArchitecture(general);
  RETURN_IF_ERROR(general.status());

  const Hyperparameters keys(*architecture,
                             Settings::FromGguf(file, Cat(architecture->gguf_name, ".")),
                             /*gguf=*/true);
  keys.Allow("attention.causal", {"true"});
  for (const char* key : {"attn_logit_softcapping", "attention.temperature_scale",
                          "attention.clamp_kqv", "attention.max_alibi_bias"}) {
    keys.Allow(key, {"0"});
  }
  // In Granite's files this switches the rope off.
  if (keys.Knows("attention_multiplier")) keys.Allow("rope.scaling.finetuned", {"true"});
  GgufConfig config = {keys, ReadModelConfig(keys, ReadRope)};
  RETURN_IF_ERROR(keys.stated().status());
  return config;
}

}  // namespace lathe
