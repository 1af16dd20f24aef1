// The parts that families share. Each takes its sizes and settings from the configuration.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontends/models/builder.h"

namespace lathe {

// The module "blk.N", with its settings.
struct Layer : Module {
  const LayerConfig& config;
  const AttentionConfig& attention;
  int64_t number = 0;
};

std::vector<Layer> Layers(GraphBuilder& builder);

// The tokens' embeddings, scaled.
Tensor Embedding(GraphBuilder& builder);
// The head over normalized rows, with its scale and its cap.
Tensor Logits(Tensor x);

// The same after the final norm, whose output a drafter may read.
Tensor NormalizedLogits(Tensor x);

// Gives a layer's output to the host, if a drafter reads it.
void TapOutput(Tensor x, const Layer& layer);

// The logits of a multi-token-prediction head, whose one `layer` is the configuration's last.
Tensor MtpHead(GraphBuilder& builder, const std::function<Tensor(Tensor, const Layer&)>& layer);

// The model's RMS norm, of the row or of each of its `groups`.
Tensor Norm(Tensor x, const Module& module, int64_t groups = 1);

// attn_q or attn_k's `projected` heads, after their `norm` and rope where the model has those.
Tensor Positioned(Tensor projected, const Layer& layer, const std::string& norm);
// Projects, remembers and attends. The heads' results have yet to pass attn_output.
Tensor SelfAttention(Tensor x, const Layer& layer, mlir::Value sinks = nullptr);

// Joins a feed-forward's two projections.
using Gating = std::function<Tensor(Tensor gate, Tensor up)>;
inline Tensor SwiGlu(Tensor gate, Tensor up) { return Silu(gate) * up; }
inline Tensor GeGlu(Tensor gate, Tensor up) { return Gelu(gate) * up; }

// ffn_down(gating(ffn_gate(x), ffn_up(x))), with `suffix` after each of these names.
Tensor FeedForward(Tensor x, const Module& layer, int64_t width, const Gating& gating = SwiGlu,
                   const std::string& suffix = "");

}  // namespace lathe
