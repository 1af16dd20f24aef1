// Gemma 3: a norm before and after each branch, and mostly sliding attention.
#include "frontends/models/families.h"

namespace lathe {

Tensor Gemma3(GraphBuilder& builder, const ModelConfig& c) {
  Tensor x = Embedding(builder);
  for (const Layer& w : Layers(builder)) {
    const Tensor heads = SelfAttention(Norm(x, w["attn_norm"]), w);
    x = x + Norm(Linear(heads, w["attn_output"], c.hidden_size), w["post_attention_norm"]);
    const Tensor y = FeedForward(Norm(x, w["ffn_norm"]), w, w.config.ffn_size, GeGlu);
    x = x + Norm(y, w["post_ffw_norm"]);
    TapOutput(x, w);
  }
  return NormalizedLogits(x);
}

}  // namespace lathe
