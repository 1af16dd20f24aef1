#include "frontends/models/layers.h"

namespace lathe {
namespace {

// A tap comes before the value's other readers, so no matmul's prologue computes it for the wanted
// rows alone.
void TapIfRead(Tensor x, int64_t layer) {
  for (const auto [number, tapped] : llvm::enumerate(x.builder->tapped_layers())) {
    if (tapped == layer) x.builder->Tap(x, static_cast<int64_t>(number));
  }
}

}  // namespace

std::vector<Layer> Layers(GraphBuilder& builder) {
  const ModelConfig& c = builder.config();
  std::vector<Layer> layers;
  for (const LayerConfig& layer : c.layers) {
    const int64_t number = std::ssize(layers);
    layers.push_back(
        {builder.root()["blk"][std::to_string(number)], layer, c.AttentionOf(layer), number});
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

Tensor NormalizedLogits(Tensor x) {
  GraphBuilder& b = *x.builder;
  const Module norm = b.root()["output_norm"];
  const int64_t last = std::ssize(b.config().layers);
  // The tap has a norm of its own, so that the head's kernel and its bits stay as they are.
  if (llvm::is_contained(b.tapped_layers(), last)) TapIfRead(Norm(x, norm), last);
  return Logits(Norm(x, norm));
}

void TapOutput(Tensor x, const Layer& layer) { TapIfRead(x, layer.number); }

Tensor MtpHead(GraphBuilder& builder, const std::function<Tensor(Tensor, const Layer&)>& layer) {
  const int64_t width = builder.config().hidden_size;
  const Layer w = Layers(builder).back();
  const Tensor token = Norm(Embedding(builder), w["nextn.enorm"]);
  const Tensor before = Norm(builder.Features(width), w["nextn.hnorm"]);
  const Tensor x = layer(Linear(Concat(token, before), w["nextn.eh_proj"], width), w);
  const Tensor state = Norm(x, w["nextn.shared_head_norm"]);
  builder.Tap(state, 0);
  return Logits(state);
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
