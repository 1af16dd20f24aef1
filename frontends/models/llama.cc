// Llama 2 to 3.2, SmolLM2 and Mistral.
#include "frontends/models/families.h"

namespace lathe {
namespace {

Tensor Attention(Tensor x, const Module& w, const Rotation& rotation, const ModelConfig& c) {
  const Tensor q = Rope(Linear(x, w["attn_q"], c.heads * c.head_size), rotation);
  const Tensor k = Rope(Linear(x, w["attn_k"], c.kv_heads * c.head_size), rotation);
  const Tensor v = Linear(x, w["attn_v"], c.kv_heads * c.head_size);
  const Tensor mixed = CausalAttention(q, k, v, w, {c.head_size, c.sliding_window});
  return Linear(mixed, w["attn_output"], c.hidden_size);
}

Tensor FeedForward(Tensor x, const Module& w, const ModelConfig& c) {
  const Tensor gate = Silu(Linear(x, w["ffn_gate"], c.ffn_size));
  return Linear(gate * Linear(x, w["ffn_up"], c.ffn_size), w["ffn_down"], c.hidden_size);
}

}  // namespace

Tensor Llama(GraphBuilder& builder, const ModelConfig& c) {
  const Module model = builder.root();
  const Rotation rotation = Rotary(builder, c.rope);
  Tensor x = Embed(model["token_embd"], c.vocabulary, c.hidden_size);
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    const Module w = model["blk"][std::to_string(layer)];
    x = x + Attention(RmsNorm(x, w["attn_norm"], c.norm_epsilon), w, rotation, c);
    x = x + FeedForward(RmsNorm(x, w["ffn_norm"], c.norm_epsilon), w, c);
  }
  x = RmsNorm(x, model["output_norm"], c.norm_epsilon);
  return Linear(x, model[c.tied_head ? "token_embd" : "output"], c.vocabulary);
}

}  // namespace lathe
