// Qwen3.5 and 3.6, dense or with experts: Gated DeltaNet, with gated attention in some layers.
#include "frontends/models/experts.h"
#include "frontends/models/families.h"
#include "frontends/models/layers.h"

namespace lathe {
namespace {

Tensor Convolve(Tensor x, const Layer& layer, int64_t taps) {
  GraphBuilder& b = *x.builder;
  const mlir::Value weight = b.Weight(layer["ssm_conv1d.weight"].name, Width(x), taps);
  const mlir::Value state = b.State(layer["conv"].name, taps - 1, Width(x));
  return b.Add<graph::ConvolveOp>(x.value.getType(), state.getType(), x.value, weight, state);
}

Tensor DeltaRule(Tensor qkv, Tensor decay, Tensor strength, const Layer& layer,
                 const RecurrentConfig& r) {
  GraphBuilder& b = *qkv.builder;
  const mlir::Value state = b.State(layer["state"].name, r.value_heads, r.key_size * r.value_size);
  return b.Add<graph::DeltaRuleOp>(
      b.Rows(r.value_heads * r.value_size), state.getType(), qkv.value, decay.value, strength.value,
      state, static_cast<uint64_t>(r.key_heads), llvm::APFloat(1e-6F), r.tiled_heads);
}

Tensor GatedDeltaNet(Tensor x, const Layer& layer, const ModelConfig& c) {
  const RecurrentConfig& r = c.recurrent;
  const int64_t heads = r.value_heads;
  const int64_t width = heads * r.value_size;
  const Tensor qkv = Linear(x, layer["attn_qkv"], 2 * r.key_heads * r.key_size + width);
  const Tensor gate = Silu(Linear(x, layer["attn_gate"], width));
  const Tensor strength = Sigmoid(Linear(x, layer["ssm_beta"], heads));
  const Tensor step =
      Softplus(Linear(x, layer["ssm_alpha"], heads) + Vector(layer["ssm_dt.bias"], heads));
  const Tensor a = Vector(layer["ssm_a"], heads);
  const Tensor decay = Exp(step * (r.raw_decay ? Exp(a) * -1 : a));
  const Tensor recalled = DeltaRule(Convolve(qkv, layer, r.taps), decay, strength, layer, r);
  const Tensor y = RmsNorm(recalled, layer["ssm_norm"], c.norm_epsilon, heads) * gate;
  return Linear(y, layer["ssm_out"], c.hidden_size);
}

Tensor GatedAttention(Tensor x, const Layer& layer, const ModelConfig& c) {
  const Tensor mixed = SelfAttention(x, layer);
  const Tensor gate = Sigmoid(Linear(x, layer["attn_gate"], Width(mixed)));
  return Linear(mixed * gate, layer["attn_output"], c.hidden_size);
}

Tensor Decoder(Tensor x, const Layer& layer) {
  const ModelConfig& c = x.builder->config();
  const bool recurrent = layer.config.kind == LayerConfig::Kind::kRecurrent;
  x = x + (recurrent ? GatedDeltaNet : GatedAttention)(Norm(x, layer["attn_norm"]), layer, c);
  const Tensor u = Norm(x, layer["post_attention_norm"]);
  return x + (layer.config.experts ? MixtureOfExperts(u, layer, c.experts)
                                   : FeedForward(u, layer, layer.config.ffn_size));
}

}  // namespace

Tensor Qwen35(GraphBuilder& builder, const ModelConfig&) {
  Tensor x = Embedding(builder);
  for (const Layer& layer : Layers(builder)) {
    x = Decoder(x, layer);
    TapOutput(x, layer);
  }
  return NormalizedLogits(x);
}

Tensor Qwen35Mtp(GraphBuilder& builder, const ModelConfig&) { return MtpHead(builder, Decoder); }

}  // namespace lathe
