// DeepSeek-V3 and V3.2, and GLM-5 to 5.2: latent attention, sparse in all but the first, and
// experts.
#include "frontends/models/experts.h"
#include "frontends/models/families.h"

namespace lathe {
namespace {

// Appends x to a cache of one head, and multiplies each head of q with all that it then holds.
struct Lookup {
  Lookup(Tensor q, Tensor x, const Module& name, graph::CacheKind kind) {
    GraphBuilder& b = *q.builder;
    cache = b.Cache(name.name, kind, Width(x), Width(x));
    cache = b.Add<graph::AppendOp>(cache.getType(), x.value, cache, b.positions()).value;
    const mlir::Type type = graph::ScoresType(cache.getContext(), Width(q) / Width(x));
    scores = b.Add<graph::ScoresOp>(type, q.value, cache, b.positions());
  }

  mlir::Value cache;
  Tensor scores{};
};

// The positions that each token attends to. The paper also scales their scores by a positive
// constant, which cannot change the order.
mlir::Value Indexer(Tensor x, Tensor query, const Module& w, const Rotation& rotation) {
  GraphBuilder& b = *x.builder;
  const ModelConfig& c = b.config();
  const int64_t size = c.indexer.head_size;
  const Tensor q = Rope(Linear(query, w["attn_q_b"], c.indexer.heads * size), rotation, size);
  const Tensor k = LayerNorm(Linear(x, w["attn_k"], size), w["k_norm"], c.latent.norm_epsilon);
  const Tensor weights = ExactLinear(x, w["proj"], c.indexer.heads);
  const Lookup lookup(q, Rope(k, rotation, size), w["keys"], graph::CacheKind::kKeys);
  const Tensor relevance = b.Add<graph::RelevanceOp>(graph::ScoresType(x.value.getContext(), 1),
                                                     lookup.scores.value, weights.value);
  return b.Add<graph::TopPositionsOp>(b.Rows(c.indexer.top_k), relevance.value, b.positions())
      .value;
}

// A head's keys and values are attn_k_b and attn_v_b times the cached vector. Neither is ever
// formed: the first matrix is applied to the queries, and the second to what they have mixed.
Tensor LatentAttention(Tensor x, Tensor query, const Layer& w, mlir::Value selection) {
  GraphBuilder& b = *x.builder;
  const LatentConfig& c = b.config().latent;
  const int64_t heads = w.attention.heads;
  const auto rotated = [&](Tensor y, int64_t from, int64_t groups) {
    return Rope(Slice(y, from, c.rope_size, groups), b.Rotary(w.attention.rope), c.rope_size);
  };
  const Tensor kv = Linear(x, w["attn_kv_a_mqa"], c.rank + c.rope_size);
  const Tensor q =
      Linear(query, w[c.query_rank > 0 ? "attn_q_b" : "attn_q"], heads * w.attention.head_size);
  const Tensor absorbed =
      LinearPerHead(Slice(q, 0, c.plain_size, heads), w["attn_k_b"], heads, c.rank);
  const Tensor queries = Concat(absorbed, rotated(q, c.plain_size, heads), heads);
  const Tensor latent = RmsNorm(Slice(kv, 0, c.rank), w["attn_kv_a_norm"], c.norm_epsilon);
  const Lookup lookup(queries, Concat(latent, rotated(kv, c.rank, 1)), w["latents"],
                      graph::CacheKind::kValues);

  Tensor s = lookup.scores * w.attention.scale;
  const mlir::Type type = s.value.getType();
  s = selection ? b.Add<graph::KeepOp>(type, s.value, b.positions(), selection)
                : b.Add<graph::MaskOp>(type, s.value, b.positions(), uint64_t{0});
  s = b.Add<graph::SoftmaxOp>(type, s.value, mlir::Value());
  const Tensor mixed =
      b.Add<graph::MixOp>(absorbed.value.getType(), s.value, lookup.cache, b.positions());
  return LinearPerHead(mixed, w["attn_v_b"], heads, c.value_size);
}

// Takes a model's layers in order. One that has no indexer attends to the last selection.
class Decoder {
 public:
  explicit Decoder(const ModelConfig& config) : c_(config), indexer_rope_(config.attention.rope) {
    indexer_rope_.adjacent_pairs = config.indexer.adjacent_pairs;
  }

  Tensor operator()(Tensor x, const Layer& w) {
    Tensor u = Norm(x, w["attn_norm"]);
    Tensor query = u;
    if (c_.latent.query_rank > 0) {
      query = Linear(u, w["attn_q_a"], c_.latent.query_rank);
      query = RmsNorm(query, w["attn_q_a_norm"], c_.latent.norm_epsilon);
    }
    if (w.config.indexer) {
      const RopeConfig& rope =
          indexer_rope_ == c_.attention.rope ? c_.attention.rope : indexer_rope_;
      selection_ = Indexer(u, query, w["indexer"], x.builder->Rotary(rope));
    }
    x = x + Linear(LatentAttention(u, query, w, selection_), w["attn_output"], c_.hidden_size);
    u = Norm(x, w["ffn_norm"]);
    return x + (w.config.experts ? MixtureOfExperts(u, w, c_.experts)
                                 : FeedForward(u, w, w.config.ffn_size));
  }

 private:
  const ModelConfig& c_;
  RopeConfig indexer_rope_;
  mlir::Value selection_;
};

}  // namespace

Tensor DeepSeek(GraphBuilder& builder, const ModelConfig& c) {
  Decoder decoder(c);
  Tensor x = Embedding(builder);
  for (const Layer& w : Layers(builder)) {
    x = decoder(x, w);
    TapOutput(x, w);
  }
  return NormalizedLogits(x);
}

Tensor DeepSeekMtp(GraphBuilder& builder, const ModelConfig& c) {
  return MtpHead(builder, Decoder(c));
}

}  // namespace lathe
