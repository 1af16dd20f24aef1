#include "frontends/models/layers.h"

namespace lathe {

std::vector<Layer> Layers(GraphBuilder& builder) {
  const ModelConfig& c = builder.config();
  std::vector<Layer> layers;
  for (const LayerConfig& layer : c.layers) {
    layers.push_back(
        {builder.root()["blk"][std::to_string(layers.size())], layer, c.AttentionOf(layer)});
  }
  return layers;
}

Tensor Embedding(GraphBuilder& builder) {
  const ModelConfig& c = builder.config();
  return Embed(builder.root()["token_embd"], c.vocabulary, c.hidden_size) * c.scales.embedding;
}

Tensor Logits(Tensor x) {
  const ModelConfig& c = x.builder->config();
  const Module head = x.builder->root()[c.tied_head ? "token_embd" : "output"];
  const Tensor logits = Linear(x, head, c.vocabulary) * c.scales.logits;
  const double cap = c.scales.logit_cap;
  return cap == 0 ? logits : Tanh(logits * (1 / cap)) * cap;
}

Tensor Norm(Tensor x, const Module& module, int64_t groups) {
  const ModelConfig& c = x.builder->config();
  if (!c.zero_centred_norms) return RmsNorm(x, module, c.norm_epsilon, groups);
  const auto part = x.builder->Within(module.name);
  const Tensor unit = Normalize(x, c.norm_epsilon, groups);
  return unit * (Vector(module["weight"], Width(x) / groups) + 1);
}

Tensor Positioned(Tensor projected, const Layer& layer, const std::string& norm) {
  GraphBuilder& b = *layer.builder;
  const AttentionConfig& a = layer.attention;
  const Tensor heads = b.config().qk_norms
                           ? Norm(projected, layer[norm], Width(projected) / a.head_size)
                           : projected;
  return a.rope.frequencies.empty() ? heads : Rope(heads, b.Rotary(a.rope), a.head_size);
}

Tensor SelfAttention(Tensor x, const Layer& layer, mlir::Value sinks) {
  const AttentionConfig& a = layer.attention;
  const int64_t cached = a.kv_heads * a.head_size;
  const Tensor q =
      Positioned(Linear(x, layer["attn_q"], a.heads * a.head_size), layer, "attn_q_norm");
  const Tensor k = Positioned(Linear(x, layer["attn_k"], cached), layer, "attn_k_norm");
  const Tensor v = Linear(x, layer["attn_v"], cached);
  return Attend(q, Remember(k, v, layer, a), a, sinks);
}

Tensor FeedForward(Tensor x, const Module& layer, int64_t width, const Gating& gating,
                   const std::string& suffix) {
  const Tensor gate = Linear(x, layer["ffn_gate" + suffix], width);
  const Tensor up = Linear(x, layer["ffn_up" + suffix], width);
  return Linear(gating(gate, up), layer["ffn_down" + suffix], Width(x));
}

}  // namespace lathe
