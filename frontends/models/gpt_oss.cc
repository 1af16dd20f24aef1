// gpt-oss: attention with sinks, and experts whose projections are clamped.
#include <limits>

#include "frontends/models/experts.h"
#include "frontends/models/families.h"

namespace lathe {
namespace {

Tensor ClampedSwiGlu(Tensor gate, Tensor up) {
  constexpr float kLimit = 7;
  const Tensor g = Clamp(gate, -std::numeric_limits<float>::infinity(), kLimit);
  const Tensor swish = g * Sigmoid(g * 1.702);
  return (Clamp(up, -kLimit, kLimit) + 1) * swish;
}

}  // namespace

Tensor GptOss(GraphBuilder& builder, const ModelConfig& c) {
  Tensor x = Embedding(builder);
  for (const Layer& w : Layers(builder)) {
    const Tensor sinks = Vector(w["attn_sinks.weight"], w.attention.heads);
    const Tensor heads = SelfAttention(Norm(x, w["attn_norm"]), w, sinks.value);
    x = x + Linear(heads, w["attn_output"], c.hidden_size);
    const Tensor u = Norm(x, w["post_attention_norm"]);
    x = x + Experts(u, Route(u, w, c.experts), w, c.experts, ClampedSwiGlu);
    TapOutput(x, w);
  }
  return NormalizedLogits(x);
}

}  // namespace lathe
