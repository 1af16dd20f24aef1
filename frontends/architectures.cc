#include "frontends/architectures.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace lathe {
namespace {

// Where a class has several spellings of a key, or one of its own, these have the first of
// kSpellings in hyperparameters.cc. Null means derived, or none.
constexpr std::string_view kEveryClass = R"(
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "layer_types": null,
  "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "silu",
  "attention_bias": false, "tie_word_embeddings": false, "num_nextn_predict_layers": 0,
  "eos_token_id": 2)";

constexpr std::string_view kMistral = R"(
  "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
  "sliding_window": 4096)";

constexpr std::string_view kGranite = R"(
  "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1,
  "logits_scaling": 1)";

constexpr std::string_view kQwen = R"(
  "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
  "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
  "eos_token_id": null)";

constexpr std::string_view kQwen35 = R"(
  "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16,
  "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
  "partial_rotary_factor": 0.25, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "eos_token_id": null)";

constexpr std::string_view kGemma = R"(
  "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
  "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
  "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
  "hidden_act": "gelu_pytorch_tanh", "final_logit_softcapping": null, "tie_word_embeddings": true,
  "eos_token_id": 1)";

constexpr std::string_view kGemma4 = R"(
  "vocab_size": 262144, "num_hidden_layers": 30, "global_head_dim": 512, "per_layer_config": null,
  "num_global_key_value_heads": null, "attention_k_eq_v": false, "num_kv_shared_layers": 0,
  "use_double_wide_mlp": false, "rope_parameters": {
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})";

constexpr std::string_view kDeepSeek = R"(
  "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
  "num_attention_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
  "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": true, "first_k_dense_replace": 3,
  "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "n_group": 8,
  "topk_group": 4, "n_shared_experts": 1, "scoring_func": "sigmoid", "norm_topk_prob": true,
  "routed_scaling_factor": 2.5, "num_nextn_predict_layers": 1, "eos_token_id": 1)";

constexpr std::string_view kIndexer = R"(
  "index_n_heads": 64, "index_head_dim": 128, "index_topk": 2048, "indexer_rope_interleave": false,
  "mlp_layer_types": null, "max_position_embeddings": 163840)";

constexpr Architecture kArchitectures[] = {
    {"llama", "", "llama"},
    {"mistral", "", "llama", {kMistral}},
    // It has every key that the other two have, so it reads their GGUFs too.
    {.model_type = "mixtral",
     .gguf_name = "llama",
     .family = "llama",
     .defaults = {kMistral, R"("sliding_window": null, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
       "num_experts": 8, "num_experts_per_tok": 2)"},
     .adjacent_pairs_in_gguf = true},
    {.model_type = "granite",
     .gguf_name = "granite",
     .family = "llama",
     .defaults = {kGranite},
     .adjacent_pairs_in_gguf = true},
    {.model_type = "granitemoe",
     .gguf_name = "granitemoe",
     .family = "llama",
     .defaults = {kGranite, R"("num_experts": 8, "num_experts_per_tok": 2)"},
     .adjacent_pairs_in_gguf = true},
    {.model_type = "qwen2",
     .gguf_name = "qwen2",
     .family = "llama",
     .defaults = {kQwen, R"("max_window_layers": 28)"},
     .biased = "attn_q attn_k attn_v"},
    {.model_type = "qwen3",
     .gguf_name = "qwen3",
     .family = "llama",
     .defaults = {kQwen, R"("max_window_layers": 28, "head_dim": 128)"},
     .qk_norms = true},
    {.model_type = "qwen3_moe",
     .gguf_name = "qwen3moe",
     .family = "llama",
     .defaults = {kQwen, R"("hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
       "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
       "moe_intermediate_size": 768, "norm_topk_prob": false, "decoder_sparse_step": 1,
       "mlp_only_layers": null)"},
     .qk_norms = true},
    {.model_type = "qwen3_5_text",
     .gguf_name = "qwen35",
     .family = "qwen35",
     .defaults = {kQwen35},
     .qk_norms = true,
     .zero_centred_norms = true,
     .gated_attention = true,
     .post_attention_norm = true},
    {.model_type = "qwen3_5_moe_text",
     .gguf_name = "qwen35moe",
     .family = "qwen35",
     .defaults = {kQwen35, R"("hidden_size": 2048, "num_hidden_layers": 40,
       "num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
       "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512)"},
     .qk_norms = true,
     .zero_centred_norms = true,
     .gated_attention = true,
     .post_attention_norm = true},
    {.model_type = "gemma3_text",
     .gguf_name = "gemma3",
     .family = "gemma3",
     .defaults = {kGemma, R"("vocab_size": 262208, "num_hidden_layers": 26, "sliding_window": 4096,
       "query_pre_attn_scalar": 256)"},
     .qk_norms = true,
     .zero_centred_norms = true,
     .scaled_embedding = true,
     .post_attention_norm = true},
    {.model_type = "gemma4_text",
     .gguf_name = "gemma4",
     .family = "gemma4",
     .defaults = {kGemma, kGemma4, R"("sliding_window": 512, "hidden_size_per_layer_input": 256,
       "vocab_size_per_layer_input": 262144, "enable_moe_block": false, "num_experts": null,
       "num_experts_per_tok": null, "moe_intermediate_size": null)"},
     .qk_norms = true,
     .scaled_embedding = true,
     .unscaled_scores = true,
     .post_attention_norm = true},
    {.model_type = "gemma4_unified_text",
     .family = "gemma4",
     .defaults = {kGemma, kGemma4, R"("sliding_window": 1024, "max_position_embeddings": 262144)"},
     .qk_norms = true,
     .scaled_embedding = true,
     .unscaled_scores = true,
     .post_attention_norm = true},
    {"deepseek_v3", "deepseek2", "deepseek", {kDeepSeek, R"("max_position_embeddings": 4096)"}},
    {"deepseek_v32", "deepseek32", "deepseek", {kDeepSeek, kIndexer}},
    {.model_type = "glm_moe_dsa",
     .gguf_name = "glm-dsa",
     .family = "deepseek",
     .defaults = {kDeepSeek, kIndexer, R"("vocab_size": 154880, "hidden_size": 6144,
       "intermediate_size": 12288, "num_hidden_layers": 78, "num_attention_heads": 64,
       "q_lora_rank": 2048, "qk_nope_head_dim": 192, "v_head_dim": 256, "n_group": 1,
       "topk_group": 1, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
       "index_n_heads": 32, "indexer_rope_interleave": true, "indexer_types": null,
       "index_topk_pattern": null, "index_topk_freq": 1, "index_skip_topk_offset": 2)"}},
    {.model_type = "gpt_oss",
     .gguf_name = "gpt-oss",
     .family = "gpt_oss",
     .defaults = {R"("vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
       "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64,
       "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "sliding_window": 128,
       "sliding_window_pattern": 2, "num_experts": 128, "num_experts_per_tok": 4,
       "attention_bias": true, "eos_token_id": null, "rope_theta": 1.5e5, "rope_parameters": {
         "rope_type": "yarn", "factor": 32, "truncate": false,
         "original_max_position_embeddings": 4096})"},
     .post_attention_norm = true,
     .interleaved_experts = true,
     .biased = "ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps",
     .transposed = ".gate_up_proj .down_proj"},
    {.model_type = "gpt2",
     .gguf_name = "gpt2",
     .family = "gpt2",
     .defaults = {R"("vocab_size": 50257, "hidden_size": 768, "n_inner": null,
       "num_hidden_layers": 12, "num_attention_heads": 12, "max_position_embeddings": 1024,
       "rms_norm_eps": 1e-5, "hidden_act": "gelu_new", "scale_attn_weights": true,
       "tie_word_embeddings": true, "eos_token_id": 50256)"},
     .learned_positions = true,
     .biased = "attn_q attn_k attn_v attn_output ffn_up ffn_down",
     .transposed = ".c_attn.weight .c_proj.weight .c_fc.weight"},
};

using Name = std::string_view Architecture::*;

const Architecture* Find(std::string_view wanted, Name name) {
  const Architecture* found = std::ranges::find(kArchitectures, wanted, name);
  return wanted.empty() || found == std::end(kArchitectures) ? nullptr : found;
}

const Architecture* OrRefuse(const Architecture* found, const Settings& settings,
                             std::string_view key, Name name) {
  if (found != nullptr) return found;
  std::set<std::string> known;
  for (const Architecture& architecture : kArchitectures) known.emplace(architecture.*name);
  known.erase("");
  settings.Refuse(key, Cat("the supported architectures are: ", absl::StrJoin(known, ", ")));
  return nullptr;
}

// A wrapper may leave its text model's type to be understood.
Settings TypeHolder(const Settings& root) {
  return TextSettings(root).Has("model_type") ? TextSettings(root) : root;
}

}  // namespace

Settings Architecture::Defaults() const {
  std::string members(kEveryClass);
  for (const std::string_view more : defaults) {
    if (!more.empty()) members.append(",").append(more);
  }
  return *Settings::Parse("{" + members + "}", "the defaults");
}

Settings TextSettings(const Settings& root) {
  return root.Has("text_config") ? root.Object("text_config") : root;
}

const Architecture* FindArchitecture(const Settings& root) {
  const std::string type = TypeHolder(root).String("model_type", "");
  const Architecture* found = Find(type, &Architecture::model_type);
  return found != nullptr ? found : Find(type + "_text", &Architecture::model_type);
}

const Architecture* ReadArchitecture(const Settings& root) {
  return OrRefuse(FindArchitecture(root), TypeHolder(root), "model_type",
                  &Architecture::model_type);
}

const Architecture* ReadGgufArchitecture(const Settings& general) {
  constexpr Name kName = &Architecture::gguf_name;
  return OrRefuse(Find(general.String("architecture", ""), kName), general, "architecture", kName);
}

}  // namespace lathe
