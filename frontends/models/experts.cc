#include "frontends/models/experts.h"

namespace lathe {

Tensor LinearPerSlot(Tensor x, Tensor ids, const Module& module, int64_t count, int64_t from,
                     int64_t to) {
  GraphBuilder& b = *x.builder;
  const mlir::Type rows = b.Rows(Width(ids) * to);
  const mlir::Value stack = b.Weight(module["weight"].name, to, from, count);
  const mlir::Value input = b.InputFor(module["weight"].name, x.value);
  Tensor y = b.Add<graph::MatmulOp>(rows, input, mlir::ValueRange(stack),
                                    count > 1 ? ids.value : mlir::Value());
  if (const std::string scale = module["scale"].name; b.Has(scale)) {
    y = b.Add<graph::SlotMulOp>(rows, y.value, b.Weight(scale, count, 1), ids.value);
  }
  if (const std::string bias = module["bias"].name; b.Has(bias)) {
    y = b.Add<graph::SlotAddOp>(rows, y.value, b.Weight(bias, count, to), ids.value);
  }
  return y;
}

Tensor Combine(Tensor slots, Tensor shares) {
  GraphBuilder& b = *slots.builder;
  return b.Add<graph::CombineOp>(b.Rows(Width(slots) / Width(shares)), slots.value, shares.value);
}

Tensor ExactLinear(Tensor x, const Module& module, int64_t width) {
  GraphBuilder& b = *x.builder;
  const mlir::Value weight = b.Weight(module["weight"].name, width, Width(x));
  const Tensor y =
      b.Add<graph::MatmulOp>(b.Rows(width), b.InputFor(module["weight"].name, x.value),
                             mlir::ValueRange(weight), /*ids=*/mlir::Value(), /*exact=*/true);
  return b.Has(module["bias"].name) ? y + Vector(module["bias"], width) : y;
}

Tensor LinearPerHead(Tensor x, const Module& module, int64_t heads, int64_t width) {
  GraphBuilder& b = *x.builder;
  const mlir::Value stack = b.Weight(module["weight"].name, width, Width(x) / heads, heads);
  return b.Add<graph::MatmulOp>(b.Rows(heads * width), b.InputFor(module["weight"].name, x.value),
                                mlir::ValueRange(stack));
}

Routing Route(Tensor x, const Module& layer, const ExpertsConfig& c) {
  GraphBuilder& b = *x.builder;
  const Tensor logits = ExactLinear(x, layer["ffn_gate_inp"], c.count);
  const Module correction = layer["exp_probs_b"]["bias"];
  const mlir::Value bias = b.Has(correction.name) ? Vector(correction, c.count).value : nullptr;
  return Choose(logits, bias, c);
}

Routing Choose(Tensor logits, mlir::Value bias, const ExpertsConfig& c) {
  GraphBuilder& b = *logits.builder;
  auto route = graph::RouteOp::create(b.ops(), logits.value.getLoc(), b.Rows(c.used),
                                      b.Rows(c.used), logits.value, bias, c.sigmoid, c.normalize,
                                      llvm::APFloat(c.scale), c.groups, c.groups_used);
  return {{&b, route.getIds()}, {&b, route.getShares()}};
}

Tensor Experts(Tensor x, const Routing& routing, const Module& layer, const ExpertsConfig& c,
               const Gating& gating) {
  const auto linear = [&](Tensor input, const char* name, int64_t from, int64_t to) {
    return LinearPerSlot(input, routing.ids, layer[name], c.count, from, to);
  };
  const Tensor gate = linear(x, "ffn_gate_exps", Width(x), c.ffn_size);
  const Tensor up = linear(x, "ffn_up_exps", Width(x), c.ffn_size);
  const Tensor slots = linear(gating(gate, up), "ffn_down_exps", c.ffn_size, Width(x));
  return Combine(slots, routing.shares);
}

Tensor MixtureOfExperts(Tensor x, const Module& layer, const ExpertsConfig& c) {
  const Tensor routed = Experts(x, Route(x, layer, c), layer, c);
  if (c.shared_size == 0) return routed;
  const Module gate = layer["ffn_gate_inp_shexp"];
  if (!x.builder->Has(gate["weight"].name)) {
    return routed + FeedForward(x, layer, c.shared_size, SwiGlu, "_shexp");
  }
  // Before the shared expert, so that it can join that one's last matmul.
  const Tensor share = Sigmoid(ExactLinear(x, gate, 1));
  return routed + FeedForward(x, layer, c.shared_size, SwiGlu, "_shexp") * share;
}

}  // namespace lathe
