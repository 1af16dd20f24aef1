#include <algorithm>

#include "frontends/model_file.h"
#include "frontends/safetensors/folder.h"
#include "support/status.h"

namespace lathe {
namespace {

// Settings of which the families' equations have only some values.
void CheckFixedSettings(const Hyperparameters& h) {
  const bool silu = h.defaults().String("hidden_act") == "silu";
  using Values = std::vector<std::string>;
  h.Allow(h.Name({"hidden_act"}), silu
                                      ? Values{"'silu'", "'swish'"}
                                      : Values{"'gelu_pytorch_tanh'", "'gelu_new'", "'gelu_fast'"});
  const std::pair<std::string_view, Values> fixed[] = {
      {"use_bidirectional_attention", {"false", "'vision'"}},
      {"add_cross_attention", {"false"}},
      {"scale_attn_by_inverse_layer_idx", {"false"}},
      {"attn_logit_softcapping", {}},
      {"swiglu_limit", {"7"}},
      {"swiglu_alpha", {"1.702"}},
      {"scoring_func", {"'sigmoid'"}},
      {"topk_method", {"'noaux_tc'"}},
      {"moe_layer_freq", {"1"}},
      {"output_gate_type", {"'silu'", "'swish'"}},
      {"attn_output_gate", {h.architecture().gated_attention ? "true" : "false"}},
  };
  for (const auto& [key, values] : fixed) h.Allow(key, values);
  if (!h.stated().Has(kDFlashKey)) h.Allow("is_causal", {"true"});
}

// Where one kind of layer's rope settings may be, in order of precedence.
std::vector<Settings> FindRopeObjects(const Hyperparameters& h, bool sliding) {
  const char* layer_type = sliding ? "sliding_attention" : "full_attention";
  const auto by_type = [](const Settings& object) {
    return object.Has("full_attention") || object.Has("sliding_attention");
  };
  const Settings old = h.stated().Object("rope_scaling");
  Settings rope = h.stated().Object("rope_parameters");
  if (rope.Keys().empty()) rope = h.defaults().Object("rope_parameters");
  // In Gemma 3 the old object amends the full layers' rope. Elsewhere it replaces the new one.
  const bool gemma = h.Knows("rope_local_base_freq");
  const bool amends = gemma && !old.Keys().empty() && !by_type(old);
  if (!old.Keys().empty() && !amends) rope = old;
  if (!gemma && !by_type(rope)) return {rope};
  if (!rope.Has(layer_type) && (!gemma || (!by_type(rope) && !rope.Keys().empty()))) {
    rope.Refuse(layer_type, "some layers are of that type");
  }
  if (amends && !sliding) return {old, rope.Object(layer_type)};
  return {rope.Object(layer_type)};
}

RopeSettings ReadRope(const Hyperparameters& h, bool sliding, int64_t head_size,
                      int64_t max_context) {
  const Settings& text = h.stated();
  const std::vector<Settings> objects = FindRopeObjects(h, sliding);
  const Settings& object = objects.front();
  // An object's key beats the one beside the object, and that beats the class's.
  const auto nested = [&](std::string_view key, std::string_view outer, double low, double high) {
    const double beside = text.Real(outer, low, high, h.defaults().Real(outer, low, high, 1));
    return object.Real(key, low, high, objects.back().Real(key, low, high, beside));
  };
  const auto factor = [&](std::string_view key, std::optional<double> fallback = {}) {
    return object.Real(key, kLeastRopeFactor, kGreatestRopeFactor, fallback);
  };
  RopeSettings rope;
  const bool local = sliding && h.Knows("rope_local_base_freq");
  rope.theta = nested("rope_theta", local ? "rope_local_base_freq" : "rope_theta", kLeastRopeTheta,
                      kGreatestRopeFactor);
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context =
      (text.Has(kOriginal) ? text : object).Integer(kOriginal, 1, INT32_MAX, max_context);

  const char* kind_key = object.Has("rope_type") ? "rope_type" : "type";
  const std::string kind = object.String(kind_key, "default");
  constexpr std::string_view kPartial = "partial_rotary_factor";
  rope.size = static_cast<int64_t>(nested(kPartial, kPartial, 0, 1) * head_size);
  if (kind == "proportional") {
    rope.turning_pairs = std::exchange(rope.size, head_size) / 2;
  } else if (rope.size != head_size && (!h.Knows(kPartial) || rope.size % 2 != 0 || !rope.size)) {
    (object.Has(kPartial) ? object : text)
        .Refuse(kPartial, h.Knows(kPartial) ? "it must leave an even number of dimensions to rotate"
                                            : "this architecture has no partial rotary embedding");
  }
  if (kind == "linear" || kind == "proportional") {
    rope.kind = RopeSettings::Kind::kLinear;
    rope.factor = kind == "linear" ? factor("factor") : factor("factor", 1);
  } else if (kind == "llama3") {
    rope.kind = RopeSettings::Kind::kLlama3;
    rope.factor = factor("factor");
    rope.low_frequency_factor = factor("low_freq_factor");
    rope.high_frequency_factor =
        object.Real("high_freq_factor", rope.low_frequency_factor, kGreatestRopeFactor);
  } else if (kind == "yarn") {
    rope.kind = RopeSettings::Kind::kYarn;
    rope.factor = factor(
        "factor", static_cast<double>(max_context) / static_cast<double>(rope.original_context));
    rope.beta_fast = factor("beta_fast", rope.beta_fast);
    rope.beta_slow = factor("beta_slow", rope.beta_slow);
    rope.truncate = object.Bool("truncate", true);
    rope.mscale = object.Real("mscale", 0, kGreatestRopeFactor, 0);
    rope.mscale_all_dim = object.Real("mscale_all_dim", 0, kGreatestRopeFactor, 0);
    if (object.Has("attention_factor")) rope.attention_factor = factor("attention_factor");
  } else if (kind != "default" && kind != "dynamic") {
    // Dynamic scaling starts past max_position_embeddings, where the context ends.
    object.Refuse(kind_key,
                  "the supported kinds are: default, linear, dynamic, llama3, proportional, yarn");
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
  return ReadConfigFile(folder / kConfigFile);
}

absl::StatusOr<FolderConfig> ReadConfigFile(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const Settings root, Settings::Read(file));
  const Settings text = TextSettings(root);
  const Architecture* architecture = ReadArchitecture(root);
  Quantizations quantizations = ReadQuantizations(root);
  if (quantizations.empty()) quantizations = ReadQuantizations(text);
  RETURN_IF_ERROR(root.status());

  const Hyperparameters h(*architecture, text, /*gguf=*/false);
  CheckFixedSettings(h);
  ModelConfig c = ReadModelConfig(h, ReadRope);
  c.vocabulary = h.Size({"vocab_size"});
  c.tied_head = h.Flag({"tie_word_embeddings"}, false) || root.Bool("tie_word_embeddings", false);
  if (c.layer_embedding.size > 0) {
    c.layer_embedding.vocabulary = h.Integer({"vocab_size_per_layer_input"}, c.vocabulary, kWidest);
  }
  std::string_view biases;
  // Qwen2 has no such switch.
  if (h.Flag({"attention_bias"}, false) && architecture->model_type != "qwen2") {
    biases = c.latent.rank > 0 ? "attn_q_a attn_kv_a_mqa attn_output"
                               : "attn_q attn_k attn_v attn_output";
  }
  FolderConfig config = {architecture, std::move(c), h.Integer(kDraftLayers, 0, kDeepest, 0),
                         biases, std::move(quantizations)};
  RETURN_IF_ERROR(root.status());
  return config;
}

}  // namespace lathe
