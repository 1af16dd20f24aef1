// DFlash, a drafter that fills a block of masked rows in one pass. Its layers are Qwen3's, but
// their keys and values of the past come straight from the target's states.
#include "frontends/models/families.h"

namespace lathe {
namespace {

using Sublayer = llvm::function_ref<Tensor(Tensor)>;

std::pair<Tensor, Tensor> KeysAndValuesOf(Tensor x, const Layer& w) {
  const int64_t width = w.attention.kv_heads * w.attention.head_size;
  const Tensor k = Positioned(Linear(x, w["attn_k"], width), w, "attn_k_norm");
  return {k, Linear(x, w["attn_v"], width)};
}

Tensor BlockAttention(Tensor x, const Layer& w, KeysAndValues context) {
  GraphBuilder& b = *x.builder;
  const AttentionConfig& a = w.attention;
  const Tensor q = Positioned(Linear(x, w["attn_q"], a.heads * a.head_size), w, "attn_q_norm");
  const auto [k, v] = KeysAndValuesOf(x, w);
  const auto overwrite = [&](Tensor rows, mlir::Value cache) {
    return b.Add<graph::AppendOp>(cache.getType(), rows.value, cache, b.positions(), true).value;
  };
  const Tensor heads = Attend(q, {overwrite(k, context.keys), overwrite(v, context.values)}, a);
  return Linear(heads, w["attn_output"], Width(x));
}

// The second version filters a sublayer's input and its output, with taps that the input changes.
Tensor Filtered(Tensor x, const Module& module, Sublayer sublayer) {
  GraphBuilder& b = *x.builder;
  const BlockConfig& c = b.config().block;
  if (c.taps == 0) return sublayer(x);
  const Tensor taps = Vector(module["base_kernel"], 2 * c.taps * Width(x));
  const Tensor changes = Linear(x, module["kernel_projection"], Width(taps) / c.group_size);
  const auto filter = [&](Tensor rows, int64_t side) {
    return b.Add<graph::FilterOp>(rows.value.getType(), rows.value, taps.value, changes.value,
                                  static_cast<uint64_t>(side * c.taps),
                                  static_cast<uint64_t>(c.taps));
  };
  return filter(sublayer(filter(x, 0)), 1);
}

// What the host needs in order to lay out a block, and to choose its tokens.
void Describe(GraphBuilder& builder, const Module& selector) {
  const ModelConfig& c = builder.config();
  mlir::OpBuilder& ops = builder.ops();
  mlir::Operation* module = ops.getBlock()->getParentOp()->getParentOp();
  const auto number = [&](llvm::StringRef name, int64_t value) {
    return ops.getNamedAttr(name, ops.getI64IntegerAttr(value));
  };
  module->setAttr(graph::kBlock, ops.getDictionaryAttr({number("rows", c.block.rows),
                                                        number("mask_token", c.block.mask_token),
                                                        number("candidates", c.block.candidates)}));
  if (c.block.rank == 0) return;
  llvm::SmallVector<mlir::NamedAttribute> codebooks;
  for (const char* part : {"predecessor_codebook", "successor_codebook"}) {
    const std::string name = selector[part].name;
    const mlir::Value weight = builder.Weight(name, c.vocabulary, c.block.rank);
    codebooks.push_back(ops.getNamedAttr(name, mlir::TypeAttr::get(weight.getType())));
    weight.getDefiningOp()->erase();  // Its shape has been checked, and no kernel reads it.
  }
  module->setAttr(graph::kCodebooks, ops.getDictionaryAttr(codebooks));
}

}  // namespace

// With a selector, the row's state for it follows the logits.
Tensor DFlash(GraphBuilder& builder, const ModelConfig& c) {
  const Module own = builder.root()["draft"];
  const Tensor states = Linear(builder.Features(c.block.feature_width), own["fc"], c.hidden_size);
  std::vector<std::pair<Layer, KeysAndValues>> layers;
  for (const Layer& layer : Layers(builder)) {
    const Layer w = {own[layer.name], layer.config, layer.attention};
    const auto [k, v] = KeysAndValuesOf(Norm(states, own["hidden_norm"]), w);
    layers.emplace_back(w, Remember(k, v, w, w.attention));
  }

  Tensor x = Embedding(builder);
  for (const auto& [w, context] : layers) {
    const auto attend = [&](Tensor u) { return BlockAttention(u, w, context); };
    const auto feed = [&](Tensor u) { return FeedForward(u, w, w.config.ffn_size); };
    x = x + Filtered(Norm(x, w["attn_norm"]), w["attention_conv"], attend);
    x = x + Filtered(Norm(x, w["ffn_norm"]), w["mlp_conv"], feed);
  }
  x = Norm(x, own["output_norm"]);
  const Module selector = own["candidate_selector"];
  Describe(builder, selector);
  const Tensor logits = Logits(x);
  if (c.block.rank == 0) return logits;
  return Concat(logits, Linear(x, selector["hidden_projection"], c.block.rank));
}

}  // namespace lathe
