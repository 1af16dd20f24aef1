#include "frontends/architectures.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr ModuleName kLlamaModules[] = {
    {"embed_tokens", "token_embd"},
    {"layers.#.input_layernorm", "blk.#.attn_norm"},
    {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
};

// Where several share a GGUF name, the first one reads it.
constexpr Architecture kArchitectures[] = {
    {.model_type = "llama",
     .gguf_name = "llama",
     .family = "llama",
     .adjacent_pairs_in_gguf = true,
     .modules = kLlamaModules,
     .defaults = {.vocabulary = 32000,
                  .hidden_size = 4096,
                  .ffn_size = 11008,
                  .layers = 32,
                  .heads = 32,
                  .max_context = 2048,
                  .end_token = 2}},
    {.model_type = "mistral",
     .gguf_name = "llama",
     .family = "llama",
     .adjacent_pairs_in_gguf = true,
     .modules = kLlamaModules,
     .defaults = {.vocabulary = 32000,
                  .hidden_size = 4096,
                  .ffn_size = 14336,
                  .layers = 32,
                  .heads = 32,
                  .kv_heads = 8,
                  .max_context = 131072,
                  .sliding_window = 4096,
                  .end_token = 2}},
};

}  // namespace

const Architecture* FindArchitecture(std::string_view wanted,
                                     std::string_view Architecture::* name) {
  const Architecture* found = std::ranges::find(kArchitectures, wanted, name);
  return found == std::end(kArchitectures) ? nullptr : found;
}

const Architecture* ReadArchitecture(const Settings& settings, std::string_view key,
                                     std::string_view Architecture::* name) {
  if (const Architecture* found = FindArchitecture(settings.String(key, ""), name)) return found;
  std::set<std::string> known;
  for (const Architecture& architecture : kArchitectures) known.emplace(architecture.*name);
  settings.Refuse(key, Cat("the supported architectures are: ", absl::StrJoin(known, ", ")));
  return nullptr;
}

ModelConfig ReadSizes(const Settings& settings, const SizeKeys& keys, const Defaults& defaults) {
  const auto size = [&](std::string_view key, int64_t most, int64_t fallback) {
    return settings.Integer(key, 1, most, fallback > 0 ? std::optional(fallback) : std::nullopt);
  };
  // An explicit null asks for the derived value, whatever the class's default.
  const auto derived_size = [&](std::string_view key, int64_t fallback, int64_t derived) {
    return size(key, 1 << 16, fallback == 0 || settings.IsNull(key) ? derived : fallback);
  };
  if (settings.Integer(keys.experts, 0, kWidest, 0) > 0) {
    settings.Refuse(keys.experts, "mixture-of-experts models are not supported; use a dense one");
  }
  ModelConfig c;
  c.hidden_size = size(keys.hidden_size, kWidest, defaults.hidden_size);
  c.ffn_size = size(keys.ffn_size, kWidest, defaults.ffn_size);
  c.layers = size(keys.layers, kDeepest, defaults.layers);
  c.max_context = size(keys.max_context, INT32_MAX, defaults.max_context);
  c.heads = size(keys.heads, 1 << 16, defaults.heads);
  c.kv_heads = derived_size(keys.kv_heads, defaults.kv_heads, c.heads);
  c.head_size = derived_size(keys.head_size, defaults.head_size, c.hidden_size / c.heads);
  c.norm_epsilon =
      static_cast<float>(settings.Real(keys.norm_epsilon, 1e-30, 1, defaults.norm_epsilon));
  if (c.heads % c.kv_heads != 0) {
    settings.Refuse(keys.heads, Cat("it must be a multiple of ", keys.kv_heads, ", ", c.kv_heads));
  }
  if (c.head_size % 2 != 0) {
    settings.Refuse(keys.head_size,
                    Cat("rotary embedding needs an even head size, not ", c.head_size));
  }
  return c;
}

}  // namespace lathe
