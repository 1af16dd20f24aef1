// GPT-2: learned positions, LayerNorm, and a feed-forward with no gate.
#include "frontends/models/families.h"

namespace lathe {

Tensor Gpt2(GraphBuilder& builder, const ModelConfig& c) {
  const Module model = builder.root();
  Tensor x = Embedding(builder);
  x = x + Embed(model["position_embd"], c.max_context, c.hidden_size, builder.positions());
  for (const Layer& w : Layers(builder)) {
    const Tensor heads = SelfAttention(LayerNorm(x, w["attn_norm"], c.norm_epsilon), w);
    x = x + Linear(heads, w["attn_output"], c.hidden_size);
    const Tensor u = LayerNorm(x, w["ffn_norm"], c.norm_epsilon);
    x = x + Linear(Gelu(Linear(u, w["ffn_up"], w.config.ffn_size)), w["ffn_down"], c.hidden_size);
    TapOutput(x, w);
  }
  return Logits(LayerNorm(x, model["output_norm"], c.norm_epsilon));
}

}  // namespace lathe
