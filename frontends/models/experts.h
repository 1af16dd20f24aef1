// Mixtures of experts, and other layers whose weight is a stack of matrices.
#pragma once

#include "frontends/models/layers.h"

namespace lathe {

// For each token, the experts that it takes and their shares of its output, best first.
struct Routing {
  Tensor ids;
  Tensor shares;
};

// By the layer's ffn_gate_inp, and its exp_probs_b if it has one.
Routing Route(Tensor x, const Module& layer, const ExpertsConfig& config);
// The same from a router's logits. `bias` may be null.
Routing Choose(Tensor logits, mlir::Value bias, const ExpertsConfig& config);

// Each slot takes its matrix of `count`, which turns `from` values into `to`.
Tensor LinearPerSlot(Tensor x, Tensor ids, const Module& module, int64_t count, int64_t from,
                     int64_t to);
Tensor Combine(Tensor slots, Tensor shares);

// The weighted sum of the chosen experts' feed-forwards. Each of their three matrices may have a
// bias and a scale per expert.
Tensor Experts(Tensor x, const Routing& routing, const Module& layer, const ExpertsConfig& config,
               const Gating& gating = SwiGlu);

// Route and Experts on the same input. A shared expert is added, behind its gate if it has one.
Tensor MixtureOfExperts(Tensor x, const Module& layer, const ExpertsConfig& config);

// As Linear, but in f32 under any options: a rounding here could change a choice.
Tensor ExactLinear(Tensor x, const Module& module, int64_t width);
// Each head's part of `x` times that head's matrix, which gives `width` values.
Tensor LinearPerHead(Tensor x, const Module& module, int64_t heads, int64_t width);

}  // namespace lathe
