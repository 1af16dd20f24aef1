// Llama, and what differs from it only in settings: SmolLM2, Mistral, Mixtral, Qwen2, Qwen3 and
// Granite, with or without experts.
#include "frontends/models/experts.h"
#include "frontends/models/families.h"

namespace lathe {

Tensor Llama(GraphBuilder& builder, const ModelConfig& c) {
  Tensor x = Embedding(builder);
  for (const Layer& w : Layers(builder)) {
    const Tensor heads = SelfAttention(Norm(x, w["attn_norm"]), w);
    x = x + Linear(heads, w["attn_output"], c.hidden_size) * c.scales.residual;
    const Tensor u = Norm(x, w["ffn_norm"]);
    const Tensor y =
        w.config.experts ? MixtureOfExperts(u, w, c.experts) : FeedForward(u, w, w.config.ffn_size);
    x = x + y * c.scales.residual;
    TapOutput(x, w);
  }
  return NormalizedLogits(x);
}

}  // namespace lathe
