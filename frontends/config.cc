// Reads each mechanism's settings, once for both containers. Getters stay within their ranges even
// when they fail, so nothing here overflows or divides by zero.
#include "frontends/config.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "frontends/hyperparameters.h"
#include "support/status.h"

namespace lathe {
namespace {

using Kind = LayerConfig::Kind;

constexpr Key kHeads = {"num_attention_heads", "attention.head_count"};
constexpr Key kKvHeads = {"num_key_value_heads", "attention.head_count_kv"};
constexpr Key kFfnSize = {"intermediate_size", "feed_forward_length"};
constexpr Key kContext = {"max_position_embeddings", "context_length"};
constexpr int64_t kMostHeads = 1 << 16;    // Also of a head's dimensions.
constexpr int64_t kMostExpertsUsed = 256;  // A kernel has code for each.

// `count` things of `size` must fit along a tensor's side.
void CheckWidth(const Hyperparameters& h, Key key, int64_t count, int64_t size) {
  if (count * size <= kWidest) return;
  h.Refuse(key, Cat(count, " times ", size, " exceeds the widest tensor supported, ", kWidest));
}

// Layers that are not full are recurrent, or else slide.
void ReadLayerKinds(const Hyperparameters& h, ModelConfig& c) {
  constexpr Key kWindow = {"sliding_window", "attention.sliding_window"};
  if (h.Knows(kWindow.json) && h.Flag({"use_sliding_window"}, true)) {
    c.sliding.window = h.Integer(kWindow, 0, INT32_MAX, 0);
  }
  const bool recurrent = h.Knows("full_attention_interval");
  const Kind other = recurrent ? Kind::kRecurrent : Kind::kSliding;
  const Key pattern = recurrent ? Key{"full_attention_interval", "full_attention_interval"}
                                : Key{"sliding_window_pattern", "attention.sliding_window_pattern"};
  const Key list = {"layer_types", recurrent ? "attention.recurrent_layers" : pattern.gguf};
  const int64_t layers = std::ssize(c.layers);
  std::vector<bool> others;
  if (!h.gguf() || !h.stated().IsNumber(list.gguf)) {
    others = h.Flags(list, layers, recurrent ? "linear_attention" : "sliding_attention",
                     {"full_attention", "indexed_attention", "deepseek_sparse_attention"});
  }
  if (others.empty()) {
    const int64_t usual = h.defaults().Integer(pattern.json, 0, kDeepest, 0);
    const int64_t period = h.Integer(pattern, 0, kDeepest, usual);
    const int64_t first = h.Integer({"max_window_layers"}, 0, INT32_MAX, 0);
    const bool any = recurrent || c.sliding.window > 0 || (period > 0 && !h.gguf());
    for (int64_t i = 0; i < layers; ++i) {
      others.push_back(any && i >= first && (period == 0 || (i + 1) % period != 0));
    }
  }
  if (h.Knows("global_head_dim") && !h.gguf()) others.back() = false;  // As Gemma 4's class does.
  for (int64_t i = 0; i < layers; ++i) {
    c.layers[i].kind = others[i] ? other : Kind::kFull;
    if (c.layers[i].kind == Kind::kSliding && c.sliding.window == 0) {
      h.Refuse(list, "some layers slide, and this model has no sliding window");
    }
  }
}

// The last layers may read the cache of the last one of their kind that has its own.
void ReadSharedCaches(const Hyperparameters& h, ModelConfig& c) {
  constexpr Key kShared = {"num_kv_shared_layers", "attention.shared_kv_layers"};
  const int64_t layers = std::ssize(c.layers);
  const int64_t owners = layers - h.Integer(kShared, 0, layers - 1, 0);
  std::map<Kind, int64_t> last;
  for (int64_t i = 0; i < layers; ++i) {
    LayerConfig& layer = c.layers[i];
    if (i < owners) {
      last[layer.kind] = i;
      layer.values_from_keys = layer.kind == Kind::kFull && h.Flag({"attention_k_eq_v"}, false);
      continue;
    }
    if (!last.contains(layer.kind)) h.Refuse(kShared, Cat("layer ", i, " has no cache to share"));
    layer.cache_from = last[layer.kind];
    if (h.Flag({"use_double_wide_mlp"}, false)) layer.ffn_size *= 2;
  }
}

// The key and value heads of each layer, and their size.
std::vector<std::pair<int64_t, int64_t>> ReadHeads(const Hyperparameters& h, const ModelConfig& c) {
  const int64_t layers = std::ssize(c.layers);
  const auto size = [&](Key key, int64_t usual) { return h.Integer(key, 1, kMostHeads, usual); };
  const int64_t stated = size({"head_dim", "attention.key_length"},
                              std::max<int64_t>(c.hidden_size / c.attention.heads, 1));
  const int64_t sliding = size({"", "attention.key_length_swa"}, stated);
  for (const auto& [key, keys] : {std::pair{"attention.value_length", stated},
                                  std::pair{"attention.value_length_swa", sliding}}) {
    if (size({"", key}, keys) != keys) h.Refuse({"", key}, Cat("it must equal the keys', ", keys));
  }
  constexpr std::string_view kOverrides = "per_layer_config";
  const bool global = !h.stated().Contains(kOverrides);  // Or else that says the same.
  std::vector<std::pair<int64_t, int64_t>> heads;
  for (const int64_t count : h.Sizes(kKvHeads, layers, c.attention.heads)) {
    const bool full = c.layers[heads.size()].kind == Kind::kFull;
    auto& [kv_heads, head_size] = heads.emplace_back(count, full ? stated : sliding);
    if (!full || !global) continue;
    head_size = size({"global_head_dim"}, head_size);
    if (h.Flag({"attention_k_eq_v"}, false)) kv_heads = size({"num_global_key_value_heads"}, count);
  }
  const Settings overrides = h.stated().Object(kOverrides);
  for (const std::string& name : overrides.Keys()) {
    size_t layer = 0;
    if (!h.Knows(kOverrides) || !absl::SimpleAtoi(name, &layer) || layer >= heads.size()) {
      overrides.Refuse(name, "this model has no such layer with settings of its own");
      break;
    }
    const Settings own = overrides.Object(name);
    for (const std::string& key : own.Keys()) {
      if (key != "head_dim" && key != kKvHeads.json) own.Refuse(key, "layers cannot differ in it");
      int64_t& value = key == "head_dim" ? heads[layer].second : heads[layer].first;
      value = own.Integer(key, 1, kMostHeads, value);
    }
  }
  return heads;
}

void ReadLatent(const Hyperparameters& h, ModelConfig& c) {
  // Older GGUFs have a head's true sizes under the plain keys.
  const bool absorbed = h.stated().Has("attention.key_length_mla");
  const Key keys = {"qk_nope_head_dim",
                    absorbed ? "attention.key_length_mla" : "attention.key_length"};
  const Key values = {"v_head_dim",
                      absorbed ? "attention.value_length_mla" : "attention.value_length"};
  constexpr Key kRope = {"qk_rope_head_dim", "rope.dimension_count"};
  constexpr Key kRank = {"kv_lora_rank", "attention.kv_lora_rank"};
  LatentConfig& l = c.latent;
  l.query_rank = h.Integer({"q_lora_rank", "attention.q_lora_rank"}, 0, kWidest, 0);
  l.rank = h.Integer(kRank, 1, kMostHeads);
  l.rope_size = h.Integer(kRope, 2, kMostHeads);
  const int64_t included = h.gguf() ? l.rope_size : 0;
  l.plain_size = h.Integer(keys, included + 1, included + kMostHeads) - included;
  l.value_size = h.Integer(values, 1, kMostHeads);
  if (l.rope_size % 2 != 0) h.Refuse(kRope, "rotary embedding needs an even size");
  CheckWidth(h, kRank, c.attention.heads, l.rank + l.rope_size);
  CheckWidth(h, values, c.attention.heads, l.plain_size + l.value_size);
}

void ReadIndexer(const Hyperparameters& h, ModelConfig& c) {
  constexpr Key kSize = {"index_head_dim", "attention.indexer.key_length"};
  constexpr Key kTypes = {"indexer_types", "attention.indexer.types"};
  constexpr Key kPattern = {"index_topk_pattern"};
  constexpr Key kAdjacent = {"indexer_rope_interleave"};
  c.indexer = {h.Integer({"index_n_heads", "attention.indexer.head_count"}, 1, kMostHeads),
               h.Integer(kSize, c.latent.rope_size, kMostHeads),
               h.Size({"index_topk", "attention.indexer.top_k"}),
               h.Flag(kAdjacent, h.defaults().Bool(kAdjacent.json, false))};
  CheckWidth(h, kSize, c.indexer.heads, c.indexer.head_size);
  if (c.max_context > 1 << 24) h.Refuse(kContext, "the indexer can tell 2^24 positions apart");
  if (c.latent.query_rank == 0) {
    h.Refuse({"q_lora_rank", "attention.q_lora_rank"}, "the indexer needs compressed queries");
  }

  const int64_t layers = std::ssize(c.layers);
  std::vector<bool> own = h.Flags(kTypes, layers, "full", {"shared"});
  const Key source = own.empty() && h.stated().Has(h.Name(kPattern)) ? kPattern : kTypes;
  if (own.empty() && h.stated().IsString(h.Name(kPattern))) {
    const std::string letters = h.stated().String(kPattern.json);
    if (std::ssize(letters) < layers || letters.find_first_not_of("FS") != letters.npos) {
      h.Refuse(kPattern, "it must have an F or an S for each layer");
    }
    for (const char letter : letters) own.push_back(letter == 'F');
  }
  if (own.empty()) own = h.Flags(kPattern, layers, "full", {"shared"});
  // GLM-5.2's first GGUFs have no list. llama.cpp too knows them by their context.
  const bool glm_5_2 = h.Knows(kTypes.json) && c.max_context >= 1 << 20;
  const int64_t period = h.Integer({"index_topk_freq"}, 0, kDeepest, glm_5_2 && h.gguf() ? 4 : 1);
  const int64_t offset = h.Integer({"index_skip_topk_offset"}, 1, kDeepest, h.gguf() ? 3 : 2);
  for (int64_t i = 0; i < layers; ++i) {
    const bool periodic = period == 0 || i < offset || (i - offset + 1) % period == 0;
    c.layers[i].indexer = i < std::ssize(own) ? own[i] : periodic;
  }
  if (!c.layers[0].indexer) h.Refuse(source, "the first layer has no selection to share");
}

float ReadScoreScale(const Hyperparameters& h, const ModelConfig& c, int64_t head_size) {
  if (h.architecture().unscaled_scores || !h.Flag({"scale_attn_weights"}, true)) return 1;
  // Gemma 3's GGUFs do not state the number. It is the head size in all but the 62-layer model.
  constexpr Key kScalar = {"query_pre_attn_scalar"};
  if (h.Knows(kScalar.json) && c.layers.size() == 62) {
    head_size = std::max<int64_t>(c.hidden_size / c.attention.heads, 1);
  }
  const double usual = 1 / std::sqrt(h.Factor(kScalar, static_cast<double>(head_size)));
  return static_cast<float>(h.Factor({"attention_multiplier", "attention.scale"}, usual));
}

void ReadAttention(const Hyperparameters& h, RopeReader read_rope, ModelConfig& c) {
  c.attention.heads = h.Integer(kHeads, 1, kMostHeads);
  if (h.Knows("kv_lora_rank")) ReadLatent(h, c);
  if (h.Knows("index_topk")) ReadIndexer(h, c);
  const LatentConfig& latent = c.latent;
  const std::pair<int64_t, int64_t> one_head = {1, latent.plain_size + latent.rope_size};
  const auto heads = latent.rank > 0 ? std::vector(c.layers.size(), one_head) : ReadHeads(h, c);

  std::map<bool, std::pair<int64_t, int64_t>> kinds;  // By whether they slide.
  for (size_t i = 0; i < heads.size(); ++i) {
    if (c.layers[i].kind == Kind::kRecurrent) continue;
    if (kinds.emplace(c.layers[i].kind == Kind::kSliding, heads[i]).first->second != heads[i]) {
      h.Refuse({"per_layer_config", kKvHeads.gguf}, "layers of one kind must have the same heads");
    }
  }
  if (kinds.empty()) kinds[false] = heads[0];
  for (const auto& [slides, shape] : kinds) {
    AttentionConfig& a = slides ? c.sliding : c.attention;
    a.heads = c.attention.heads;
    std::tie(a.kv_heads, a.head_size) = shape;
    a.scale = ReadScoreScale(h, c, a.head_size);
    CheckWidth(h, kHeads, a.heads, a.head_size * (h.architecture().gated_attention ? 2 : 1));
    if (a.heads % a.kv_heads != 0) {
      h.Refuse(kHeads, Cat("it must be a multiple of ", h.Name(kKvHeads), ", ", a.kv_heads));
    }
    if (h.architecture().learned_positions) continue;
    if (latent.rank == 0 && a.head_size % 2 != 0) {
      h.Refuse({"head_dim", "attention.key_length"},
               Cat("rotary embedding needs an even head size, not ", a.head_size));
    }
    const RopeSettings rope =
        read_rope(h, slides, latent.rank > 0 ? latent.rope_size : a.head_size, c.max_context);
    if (latent.rank > 0) a.scale = static_cast<float>(a.scale * LatentScoreGain(rope));
    a.rope = ComputeRope(rope);
    a.rope.adjacent_pairs = latent.rank > 0 ? h.Flag({"rope_interleave"}, true)
                                            : h.gguf() && h.architecture().adjacent_pairs_in_gguf;
  }
  // A kind that no layer has is like the other.
  if (!kinds.contains(true)) c.sliding = c.attention;
  if (!kinds.contains(false)) c.attention = c.sliding;
  c.attention.window = 0;
}

void ReadRecurrent(const Hyperparameters& h, RecurrentConfig& r) {
  constexpr Key kKeyHeads = {"linear_num_key_heads", "ssm.group_count"};
  constexpr Key kValueHeads = {"linear_num_value_heads", "ssm.time_step_rank"};
  constexpr Key kValueSize = {"linear_value_head_dim", "ssm.inner_size"};  // GGUF: of all heads.
  r.key_heads = h.Integer(kKeyHeads, 1, kMostHeads);
  r.value_heads = h.Integer(kValueHeads, 1, kMostHeads);
  r.key_size = h.Integer({"linear_key_head_dim", "ssm.state_size"}, 1, 512);
  const int64_t joined = h.gguf() ? r.value_heads : 1;
  r.value_size = h.Integer(kValueSize, joined, joined * kMostHeads) / joined;
  r.taps = h.Integer({"linear_conv_kernel_dim", "ssm.conv_kernel"}, 2, 64);
  r.tiled_heads = h.gguf();
  r.raw_decay = !h.gguf();
  if (h.Size(kValueSize) % joined != 0) h.Refuse(kValueSize, Cat("it is for ", joined, " heads"));
  if (r.value_heads % r.key_heads != 0) {
    h.Refuse(kValueHeads, Cat("it must be a multiple of ", h.Name(kKeyHeads), ", ", r.key_heads));
  }
  CheckWidth(h, kValueHeads, r.value_heads, 2 * r.key_size + r.value_size);
  CheckWidth(h, kValueSize, r.value_heads * r.key_size, r.value_size);
}

// DeepSeek's way of choosing experts.
void ReadRouting(const Hyperparameters& h, ExpertsConfig& e) {
  constexpr Key kGroups = {"n_group", "expert_group_count"};
  constexpr Key kGroupsUsed = {"topk_group", "expert_group_used_count"};
  constexpr Key kGating = {"", "expert_gating_func"};  // 1 is softmax, and 2 is sigmoid.
  const int64_t gating = h.Integer(kGating, 0, 2, 0);
  e.sigmoid = gating == 0 ? !h.gguf() || h.Knows("index_topk") : gating == 2;
  e.normalize = h.Flag({"norm_topk_prob", "expert_weights_norm"}, false);
  e.scale = static_cast<float>(h.Factor({"routed_scaling_factor", "expert_weights_scale"}, 1));
  e.shared_size = e.ffn_size * h.Integer({"n_shared_experts", "expert_shared_count"}, 0, 64, 0);
  const int64_t groups = h.Integer(kGroups, 0, std::min<int64_t>(e.count, 32), 0);
  if (groups <= 1) return;
  const int64_t used = h.Integer(kGroupsUsed, 1, groups);
  if (e.count % groups != 0 || e.count < 2 * groups) {
    h.Refuse(kGroups,
             Cat("it must split the ", e.count, " experts into equal groups of 2 or more"));
  }
  if (e.count / groups * used < e.used) {
    h.Refuse(kGroupsUsed, Cat("those groups hold fewer than the ", e.used, " experts to choose"));
  }
  if (used == groups) return;
  if (!e.sigmoid) h.Refuse(kGroups, "groups are supported only with sigmoid routing");
  e.groups = groups;
  e.groups_used = used;
}

void ReadExperts(const Hyperparameters& h, ModelConfig& c) {
  constexpr Key kCount = {"num_experts", "expert_count"};
  constexpr Key kSize = {"moe_intermediate_size", "expert_feed_forward_length"};
  constexpr Key kShared = {"shared_expert_intermediate_size", "expert_shared_feed_forward_length"};
  ExpertsConfig& e = c.experts;
  e.count = h.Integer(kCount, 0, kMostExperts, h.gguf() ? std::optional(0) : std::nullopt);
  if (e.count == 0) return;
  e.used = h.Integer({"num_experts_per_tok", "expert_used_count"}, 1,
                     std::min(e.count, kMostExpertsUsed));
  const bool own_size = h.Knows(kSize.json) || h.stated().Has(kSize.gguf);
  e.ffn_size = h.Size(own_size ? kSize : kFfnSize);
  e.normalize = h.Flag({"norm_topk_prob", "expert_weights_norm"}, true);
  if (h.Knows(kShared.json)) e.shared_size = h.Size(kShared);
  if (h.Knows("scoring_func")) ReadRouting(h, e);
  CheckWidth(h, own_size ? kSize : kFfnSize, e.used, std::max(e.ffn_size, c.hidden_size));

  const int64_t layers = std::ssize(c.layers);
  const std::vector<bool> sparse = h.Flags({"mlp_layer_types"}, layers, "sparse", {"dense"});
  std::vector<int64_t> dense = h.stated().Integers(h.Name({"mlp_only_layers"}));
  std::ranges::sort(dense);
  const int64_t step = h.Integer({"decoder_sparse_step"}, 1, kDeepest, 1);
  const int64_t first =
      h.Integer({"first_k_dense_replace", "leading_dense_block_count"}, 0, kDeepest, 0);
  for (int64_t i = 0; i < layers; ++i) {
    const bool usual = i >= first && (i + 1) % step == 0 && !std::ranges::binary_search(dense, i);
    c.layers[i].experts = sparse.empty() ? usual : sparse[i];
  }
}

// Experts take the dense feed-forward's place, except in Gemma 4.
void ReadFeedForward(const Hyperparameters& h, ModelConfig& c) {
  if (h.Knows("num_experts") && h.Flag({"enable_moe_block"}, true)) ReadExperts(h, c);
  const auto dense = [&](const LayerConfig& l) {
    return !l.experts || h.Knows("enable_moe_block");
  };
  if (std::ranges::none_of(c.layers, dense)) return;
  const int64_t layers = std::ssize(c.layers);
  const std::vector<int64_t> sizes =
      h.Knows("n_inner") ? h.Sizes({"n_inner", kFfnSize.gguf}, layers, 4 * c.hidden_size)
                         : h.Sizes(kFfnSize, layers, std::nullopt);
  for (int64_t i = 0; i < layers; ++i) c.layers[i].ffn_size = dense(c.layers[i]) ? sizes[i] : 0;
}

Scales ReadScales(const Hyperparameters& h, double hidden_size) {
  const auto factor = [&](Key key, double fallback) {
    return h.Knows(key.json) ? h.Factor(key, fallback) : fallback;
  };
  const double embedding = h.architecture().scaled_embedding ? std::sqrt(hidden_size) : 1;
  return {static_cast<float>(factor({"embedding_multiplier", "embedding_scale"}, embedding)),
          static_cast<float>(factor({"residual_multiplier", "residual_scale"}, 1)),
          static_cast<float>(1 / factor({"logits_scaling", "logit_scale"}, 1)),
          static_cast<float>(factor({"final_logit_softcapping", "final_logit_softcapping"}, 0))};
}

}  // namespace

ModelConfig ReadModelConfig(const Hyperparameters& h, RopeReader read_rope) {
  const Architecture& architecture = h.architecture();
  ModelConfig c;
  c.family = architecture.family;
  c.hidden_size = h.Size({"hidden_size", "embedding_length"});
  c.max_context = h.Integer(kContext, 1, INT32_MAX);
  const char* epsilon = architecture.learned_positions ? "attention.layer_norm_epsilon"
                                                       : "attention.layer_norm_rms_epsilon";
  c.norm_epsilon = static_cast<float>(h.Real({"rms_norm_eps", epsilon}, 1e-30, 1, 1e-6));
  c.zero_centred_norms = architecture.zero_centred_norms && !h.gguf();
  c.qk_norms = architecture.qk_norms;
  c.scales = ReadScales(h, static_cast<double>(c.hidden_size));

  const int64_t blocks = h.Integer({"num_hidden_layers", "block_count"}, 1, kDeepest);
  c.layers.resize(blocks - (h.gguf() ? h.Integer(kDraftLayers, 0, blocks - 1, 0) : 0));
  ReadLayerKinds(h, c);
  ReadAttention(h, read_rope, c);
  ReadFeedForward(h, c);
  if (h.Knows("num_kv_shared_layers")) ReadSharedCaches(h, c);
  if (h.Knows("linear_num_key_heads")) ReadRecurrent(h, c.recurrent);
  constexpr Key kLayerInput = {"hidden_size_per_layer_input", "embedding_length_per_layer_input"};
  if (h.Knows(kLayerInput.json)) c.layer_embedding.size = h.Integer(kLayerInput, 0, kWidest, 0);
  CheckWidth(h, kLayerInput, blocks, c.layer_embedding.size);
  return c;
}

}  // namespace lathe
