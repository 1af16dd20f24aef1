#include "tests/random/shapes.h"

#include <algorithm>
#include <cmath>

#include "support/status.h"

namespace lathe {
namespace {

using Kind = LayerConfig::Kind;

class Shapes {
 public:
  Shapes(Dice& dice, bool for_gpu)
      : dice_(dice),
        block_(dice.OneOf({1, 32, 32, 32, 64, 128, 256, 256})),
        head_multiple_(for_gpu && dice.Chance(0.9) ? 8 : dice.OneOf({2, 2, 8, 16})) {}

  ModelConfig Draw() {
    c_.family = dice_.OneOf({"llama", "llama", "llama", "gpt2", "gpt_oss", "gemma3", "gemma4",
                             "gemma4", "qwen35", "qwen35", "deepseek", "deepseek", "deepseek"});
    c_.vocabulary = dice_.Between(2, 300);
    c_.hidden_size = Width();
    c_.norm_epsilon = 1e-5F;
    c_.zero_centred_norms = dice_.Chance(0.3);
    c_.tied_head = dice_.Chance(0.4);
    c_.qk_norms = Is("gemma4") || dice_.Chance(0.3);
    if (dice_.Chance(0.3)) c_.scales = {1.5F, 0.7F, 0.5F, dice_.OneOf({0.0F, 20.0F})};
    c_.layers.resize(c_.hidden_size < 192 ? dice_.OneOf({1, 1, 2, 2, 2, 3})
                                          : dice_.OneOf({1, 1, 2}));
    c_.attention = c_.sliding = Attention(dice_.OneOf({1, 2, 3, 4, 4, 5, 6, 8, 9}));
    if (Is("gemma4")) c_.sliding = Attention(c_.attention.heads);
    c_.sliding.window = dice_.Chance(0.3) ? dice_.OneOf({1, 63, 64, 65}) : dice_.Between(2, 90);
    if (Is("deepseek")) Latent();
    if (Is("qwen35")) Recurrent();
    const bool dense = Is("gpt2") || Is("gemma3");
    if (Is("gpt_oss") || (!dense && dice_.Chance(0.45))) Experts();
    Layers();
    if (Is("gemma4")) Gemma4();
    return c_;
  }

 private:
  bool Is(std::string_view family) const { return c_.family == family; }

  // Of a matrix's input. Most hold whole blocks, since only those can be quantized.
  int64_t Width() {
    if (block_ == 1 || dice_.Chance(0.1)) return dice_.Between(5, 150);
    return block_ * dice_.Between(1, block_ < 256 ? 192 / block_ : dice_.OneOf({1, 1, 1, 1, 1, 2}));
  }

  int64_t HeadSize(int64_t most = 80) {
    if (block_ > 1 && dice_.Chance(0.4)) return dice_.OneOf({32, 32, 64, 64, 96, 128});
    return head_multiple_ * dice_.Between(1, most / head_multiple_);
  }

  RopeConfig Rope(int64_t size) {
    RopeConfig rope = {{}, dice_.OneOf({1.0F, 1.0F, 1.2F}), dice_.Chance(0.5)};
    for (int64_t i = 0; i < size; i += 2)
      rope.frequencies.push_back(std::pow(1e4, -1.0 * i / size));
    return rope;
  }

  AttentionConfig Attention(int64_t heads) {
    AttentionConfig a = {.heads = heads, .kv_heads = dice_.Between(1, heads)};
    while (heads % a.kv_heads != 0) --a.kv_heads;
    a.head_size = HeadSize();
    // Only rope needs pairs.
    if (Is("gpt2") && head_multiple_ == 2) a.head_size += dice_.Between(0, 1);
    a.scale = 1 / std::sqrt(a.head_size);
    if (Is("gpt2")) return a;
    const int64_t part = head_multiple_ * dice_.Between(1, a.head_size / head_multiple_);
    a.rope = Rope(dice_.Chance(0.3) ? part : a.head_size);
    return a;
  }

  void Latent() {
    const bool sparse = dice_.Chance(0.5);
    LatentConfig& l = c_.latent;
    l.query_rank = sparse || dice_.Chance(0.5) ? Width() : 0;
    l.rank = HeadSize();
    l.plain_size = HeadSize();
    l.rope_size = head_multiple_ * dice_.Between(1, 32 / head_multiple_);
    l.value_size = dice_.Chance(0.3) ? dice_.Between(2, 50) : HeadSize();
    AttentionConfig& a = c_.attention;
    a = {a.heads, 1, l.plain_size + l.rope_size, 0, 0, Rope(l.rope_size)};
    a.scale = 1 / std::sqrt(a.head_size);
    if (!sparse) return;
    c_.indexer = {dice_.Between(1, 9), std::max(l.rope_size, HeadSize()), dice_.Between(1, 80),
                  dice_.Chance(0.5)};
  }

  void Recurrent() {
    const auto size = [&] { return dice_.Chance(0.3) ? dice_.Between(1, 50) : HeadSize(48); };
    RecurrentConfig& r = c_.recurrent;
    r.key_heads = dice_.Between(1, 3);
    r.value_heads = r.key_heads * dice_.Between(1, 3);
    r.key_size = size();
    r.value_size = size();
    r.taps = dice_.Between(2, 6);
    r.tiled_heads = dice_.Chance(0.5);
    r.raw_decay = dice_.Chance(0.5);
  }

  void Experts() {
    ExpertsConfig& e = c_.experts;
    e.ffn_size = std::min<int64_t>(Width(), 256);
    const int64_t most = std::clamp<int64_t>(150'000 / (e.ffn_size * c_.hidden_size), 4, 40);
    e.count = dice_.Between(1, most);
    e.sigmoid = dice_.Chance(0.4);
    if (e.sigmoid && e.count >= 4 && dice_.Chance(0.6)) {
      e.groups = dice_.Between(2, std::min<int64_t>(e.count / 2, 5));
      e.groups_used = dice_.Between(1, e.groups - 1);
      e.count -= e.count % e.groups;
    }
    e.used = dice_.Between(1, std::min<int64_t>(e.count / e.groups * e.groups_used, 5));
    e.normalize = dice_.Chance(0.6);
    e.scale = dice_.OneOf({1.0F, 2.5F});
    if (!Is("gpt_oss") && !Is("gemma4") && dice_.Chance(0.4)) e.shared_size = Width();
  }

  // The first layer has the family's own mechanism.
  void Layers() {
    const int64_t ffn_size = Width();
    const bool slides = !Is("deepseek") && !Is("qwen35") && dice_.Chance(0.5);
    for (LayerConfig& layer : c_.layers) {
      const bool first = &layer == &c_.layers.front();
      if (slides && dice_.Chance(0.7)) layer.kind = Kind::kSliding;
      if (Is("qwen35") && (first || dice_.Chance(0.4))) layer.kind = Kind::kRecurrent;
      layer.experts = c_.experts.count > 0 && (first || Is("gpt_oss") || dice_.Chance(0.8));
      layer.ffn_size = layer.experts && !Is("gemma4") ? 0 : ffn_size;
      layer.indexer = c_.indexer.heads > 0 && (first || dice_.Chance(0.4));
    }
  }

  void Gemma4() {
    const bool twice = dice_.Chance(0.4);
    for (LayerConfig& layer : c_.layers)
      layer.values_from_keys = twice && layer.kind == Kind::kFull;
    if (c_.layers.size() > 1 && dice_.Chance(0.6)) {
      c_.layers.back().kind = c_.layers.front().kind;
      c_.layers.back().cache_from = 0;
    }
    if (dice_.Chance(0.4)) c_.layer_embedding = {HeadSize(), c_.vocabulary + dice_.Between(0, 3)};
  }

  Dice& dice_;
  int block_;
  int head_multiple_;
  ModelConfig c_;
};

std::string Describe(const LayerConfig& layer, const ModelConfig& c) {
  const AttentionConfig& a = c.AttentionOf(layer);
  const RecurrentConfig& r = c.recurrent;
  const ExpertsConfig& e = c.experts;
  std::string text = layer.kind == Kind::kRecurrent
                         ? Cat("recurrence of ", r.key_heads, "x", r.key_size, " keys and ",
                               r.value_heads, "x", r.value_size, " values, ", r.taps, " taps")
                         : Cat(a.heads, " heads on ", a.kv_heads, " of ", a.head_size, ", rope ",
                               2 * a.rope.frequencies.size());
  if (layer.kind == Kind::kSliding) text += Cat(", window ", a.window);
  if (layer.cache_from >= 0) text += ", shared cache";
  if (c.latent.rank > 0) text += Cat(", latent ", c.latent.rank, " to ", c.latent.value_size);
  if (layer.indexer) {
    text += Cat(", indexer ", c.indexer.heads, "x", c.indexer.head_size, " top ", c.indexer.top_k);
  }
  if (layer.ffn_size > 0) text += Cat(", feed-forward ", layer.ffn_size);
  if (!layer.experts) return text;
  return Cat(text, ", ", e.used, " of ", e.count, " experts of ", e.ffn_size, " in ", e.groups,
             " groups, shared ", e.shared_size);
}

}  // namespace

ModelConfig RandomConfig(Dice& dice, bool for_gpu) { return Shapes(dice, for_gpu).Draw(); }

std::string Describe(const ModelConfig& config) {
  std::string text =
      Cat(config.family, ", width ", config.hidden_size, ", vocabulary ", config.vocabulary);
  for (const LayerConfig& layer : config.layers) text += "\n  layer: " + Describe(layer, config);
  return text;
}

}  // namespace lathe
