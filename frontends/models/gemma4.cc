// Gemma 4: Gemma 3 with normalized values, and as the model's size has them, layers that share a
// cache, experts beside the dense feed-forward, and an embedding for each layer.
#include <cmath>

#include "frontends/models/experts.h"
#include "frontends/models/families.h"

namespace lathe {
namespace {

// What each layer gets to know of the token itself.
std::vector<Tensor> LayerInputs(Tensor x, const Module& model, const ModelConfig& c) {
  const int64_t size = c.layer_embedding.size;
  const int64_t layers = std::ssize(c.layers);
  if (size == 0) return {};
  const Tensor own =
      Embed(model["per_layer_token_embd"], c.layer_embedding.vocabulary, layers * size);
  const Tensor projected =
      Linear(x, model["per_layer_model_proj"], layers * size) * (1 / std::sqrt(c.hidden_size));
  const Tensor normed = Norm(projected, model["per_layer_proj_norm"], layers);
  const Tensor all = (normed + own * std::sqrt(size)) * std::sqrt(0.5);
  std::vector<Tensor> inputs;
  for (int64_t i = 0; i < layers; ++i) inputs.push_back(Slice(all, i * size, size));
  return inputs;
}

KeysAndValues Memory(Tensor u, const Layer& w, const ModelConfig& c) {
  const AttentionConfig& a = w.attention;
  const Tensor k = Linear(u, w["attn_k"], a.kv_heads * a.head_size);
  const Tensor v = w.config.values_from_keys ? k : Linear(u, w["attn_v"], Width(k));
  const Tensor keys = Positioned(k, w, "attn_k_norm");
  return Remember(keys, Normalize(v, c.norm_epsilon, a.kv_heads), w, a);
}

Tensor FeedForwards(Tensor x, const Layer& w, const ModelConfig& c) {
  const Tensor dense = FeedForward(Norm(x, w["ffn_norm"]), w, w.config.ffn_size, GeGlu);
  if (!w.config.experts) return dense;
  const Tensor unit = Normalize(x, c.norm_epsilon);
  const Tensor scaled = unit * Vector(w["ffn_gate_inp.scale"], c.hidden_size);
  const Routing routing = Route(scaled * (1 / std::sqrt(c.hidden_size)), w, c.experts);
  const Tensor sparse = Experts(Norm(x, w["pre_ffw_norm_2"]), routing, w, c.experts, GeGlu);
  const Tensor first = Norm(dense, w["post_ffw_norm_1"]);
  return first + Norm(sparse, w["post_ffw_norm_2"]);
}

}  // namespace

Tensor Gemma4(GraphBuilder& builder, const ModelConfig& c) {
  Tensor x = Embedding(builder);
  const std::vector<Tensor> inputs = LayerInputs(x, builder.root(), c);
  std::vector<KeysAndValues> caches;
  for (const auto& [i, w] : llvm::enumerate(Layers(builder))) {
    const AttentionConfig& a = w.attention;
    const Tensor u = Norm(x, w["attn_norm"]);
    const Tensor q = Positioned(Linear(u, w["attn_q"], a.heads * a.head_size), w, "attn_q_norm");
    caches.push_back(w.config.cache_from < 0 ? Memory(u, w, c) : caches[w.config.cache_from]);
    const Tensor heads = Attend(q, caches.back(), a);
    x = x + Norm(Linear(heads, w["attn_output"], c.hidden_size), w["post_attention_norm"]);
    x = x + Norm(FeedForwards(x, w, c), w["post_ffw_norm"]);
    if (!inputs.empty()) {
      const Tensor gated = GeGlu(Linear(x, w["inp_gate"], Width(inputs[i])), inputs[i]);
      x = x + Norm(Linear(gated, w["proj"], c.hidden_size), w["post_norm"]);
    }
    x = x * Vector(w["layer_output_scale.weight"], 1);
    TapOutput(x, w);
  }
  return NormalizedLogits(x);
}

}  // namespace lathe
