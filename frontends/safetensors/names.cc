#include "frontends/safetensors/names.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_split.h"

namespace lathe {
namespace {

struct Name {
  std::string_view hugging_face;
  std::string_view gguf;
  std::string_view bare = ".weight";  // GGUF's ending, if the first is a tensor and not a module.
};

constexpr Name kModelNames[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
};

// After the layer's number, and any "mlp." or "block_sparse_moe.".
constexpr Name kLayerNames[] = {
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.sinks", "attn_sinks"},
    {"gate_proj", "ffn_gate"},
    {"up_proj", "ffn_up"},
    {"down_proj", "ffn_down"},

    // Experts.
    {"gate", "ffn_gate_inp"},
    {"router", "ffn_gate_inp"},
    {"router.layer", "ffn_gate_inp"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp", ".scale"},
    {"router.per_expert_scale", "ffn_down_exps", ".scale"},
    {"gate.e_score_correction_bias", "exp_probs_b", ".bias"},
    {"experts.gate_up_proj", "ffn_gate_up_exps"},
    {"experts.gate_up_proj_bias", "ffn_gate_up_exps", ".bias"},
    {"experts.down_proj_bias", "ffn_down_exps", ".bias"},
    {"input_linear", "ffn_gate_up_exps"},
    {"output_linear", "ffn_down_exps"},
    {"shared_expert_gate", "ffn_gate_inp_shexp"},

    // Gated DeltaNet.
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.A_log", "ssm_a", ""},
    {"linear_attn.dt_bias", "ssm_dt", ".bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},

    // Latent attention.
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_kv_b"},
    {"self_attn.embed_q", "attn_k_b"},
    {"self_attn.unembed_out", "attn_v_b"},
    {"self_attn.indexer.wq_b", "indexer.attn_q_b"},
    {"self_attn.indexer.wk", "indexer.attn_k"},
    {"self_attn.indexer.k_norm", "indexer.k_norm"},
    {"self_attn.indexer.weights_proj", "indexer.proj"},

    // Multi-token prediction.
    {"enorm", "nextn.enorm"},
    {"hnorm", "nextn.hnorm"},
    {"eh_proj", "nextn.eh_proj"},
    {"shared_head.norm", "nextn.shared_head_norm"},
    {"shared_head.head", "nextn.shared_head_head"},
    {"embed_tokens", "nextn.embed_tokens"},

    // Gemma.
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale"},

    // GPT-2.
    {"ln_1", "attn_norm"},
    {"ln_2", "ffn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"c_fc", "ffn_up"},
    {"c_proj", "ffn_down"},
};

// What Qwen has after "mtp.", and what DeepSeek has in its last layer.
constexpr std::pair<std::string_view, std::string_view> kMtpModules[] = {
    {"layers.0.", ""},   {"pre_fc_norm_embedding.", "enorm."}, {"pre_fc_norm_hidden.", "hnorm."},
    {"fc.", "eh_proj."}, {"norm.", "shared_head.norm."},
};

// The three matrices of any feed-forward.
constexpr Name kProjections[] = {
    {"gate_proj", "ffn_gate"}, {"up_proj", "ffn_up"}, {"down_proj", "ffn_down"},
    {"w1", "ffn_gate"},        {"w3", "ffn_up"},      {"w2", "ffn_down"},
};

bool Consume(std::string_view& rest, std::initializer_list<std::string_view> prefixes) {
  const auto found = std::ranges::find_if(prefixes, [&](auto p) { return rest.starts_with(p); });
  if (found != prefixes.end()) rest.remove_prefix(found->size());
  return found != prefixes.end();
}

// A number and its dot. Returns ".NUMBER", or nothing.
std::string ConsumeNumber(std::string_view& rest) {
  const size_t end = rest.find_first_not_of("0123456789");
  if (end == 0 || end == rest.npos || rest[end] != '.') return "";
  const std::string number(rest.substr(0, end));
  rest.remove_prefix(end + 1);
  return "." + number;
}

// Empty if `names` has neither the tensor nor its module. `infix` follows the module's name.
std::string Translate(std::string_view tensor, std::span<const Name> names,
                      const std::string& infix = "") {
  const std::string_view module = tensor.substr(0, tensor.rfind('.'));
  for (const std::string_view wanted : {tensor, module}) {
    const auto found = std::ranges::find(names, wanted, &Name::hugging_face);
    if (found == names.end()) continue;
    const std::string_view ending = wanted == tensor ? found->bare : tensor.substr(module.size());
    return std::string(found->gguf).append(infix).append(ending);
  }
  return "";
}

std::string InLayer(std::string_view rest, const Architecture& architecture) {
  if (architecture.post_attention_norm && Consume(rest, {"post_attention_layernorm."})) {
    return "post_attention_norm." + std::string(rest);
  }
  Consume(rest, {"mlp.", "block_sparse_moe."});
  if (std::string name = Translate(rest, kLayerNames); !name.empty()) return name;
  if (Consume(rest, {"shared_expert.", "shared_experts."})) {
    return Translate(rest, kProjections, "_shexp");
  }
  if (!Consume(rest, {"experts.switch_glu.", "experts.", "switch_mlp."})) return "";
  const std::string expert = ConsumeNumber(rest);
  return Translate(rest, kProjections, expert.empty() ? "_exps" : expert);
}

}  // namespace

std::string GgufName(const std::string& name, const Architecture& architecture) {
  std::string_view rest = name;
  // A wrapping model nests the text model, and a bare one has no prefix at all.
  while (Consume(rest, {"model.", "language_model.", "text_model.", "transformer."})) continue;
  const std::string layer = Consume(rest, {"layers.", "h."}) ? ConsumeNumber(rest) : "";
  const std::string own =
      layer.empty() ? Translate(rest, kModelNames) : InLayer(rest, architecture);
  return own.empty() ? name : layer.empty() ? own : "blk" + layer + "." + own;
}

std::string MtpAsLayer(const std::string& name, int64_t layer) {
  std::string_view rest = name;
  while (Consume(rest, {"model.", "language_model."})) continue;
  if (!Consume(rest, {"mtp."})) return name;
  for (const auto& [qwen, deepseek] : kMtpModules) {
    if (!Consume(rest, {qwen})) continue;
    return ("layers." + std::to_string(layer) + ".").append(deepseek).append(rest);
  }
  return name;
}

bool IsTransposed(std::string_view name, const Architecture& architecture) {
  const std::vector<std::string> endings =
      absl::StrSplit(std::string(architecture.transposed), ' ', absl::SkipEmpty());
  return std::ranges::any_of(endings, [&](const std::string& end) { return name.ends_with(end); });
}

bool IsBuffer(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

}  // namespace lathe
