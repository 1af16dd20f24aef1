// A model's hyperparameters, with every default and every spelling resolved.
//
// Its tensors have GGUF's names and shapes in any container. Where GGUF leaves a choice (a matrix
// is [out, in]; E experts of width F, H heads of size d, hidden size D):
//   ffn_gate_exps, ffn_up_exps [E, F, D], ffn_down_exps [E, D, F]   never fused; biases are [E,
//   out] attn_q, attn_k, attn_v                  never fused, but for a recurrent layer's attn_qkv
//   attn_gate [H * d, D]                    the gate's rows of a gated attention's query projection
//   attn_k_b [H, rank, plain_size], attn_v_b [H, value_size, rank]  never attn_kv_b
//   ssm_conv1d [channels, taps]; ffn_gate_inp_shexp [D]
// Tensors that files carry for layers that borrow another's cache or selection are dropped.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lathe {

// The first 2 * frequencies.size() dimensions of a head rotate (latent attention: the last).
struct RopeConfig {
  std::vector<float> frequencies;  // Radians per position for each pair, scaling applied. May be 0.
  float magnitude = 1;             // Multiplies the cosines and sines (YaRN).
  bool adjacent_pairs = false;     // Pairs are (2i, 2i + 1), and not (i, i + frequencies.size()).

  bool operator==(const RopeConfig&) const = default;
};

struct AttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;  // In latent attention, plain_size + rope_size.
  int64_t window = 0;     // 0 is none.
  float scale = 0;        // Multiplies the scores. Includes YaRN's share in latent attention.
  RopeConfig rope;        // No frequencies if positions are learned.
  bool ahead = false;     // A row of a block also sees the block's later rows.
};

struct LayerConfig {
  enum class Kind : uint8_t { kFull, kSliding, kRecurrent };

  Kind kind = Kind::kFull;
  int64_t ffn_size = 0;  // Of the dense feed-forward; 0 if the layer has only experts.
  bool experts = false;
  bool values_from_keys = false;  // There is no attn_v: the key projection serves twice.
  int64_t cache_from = -1;        // If not -1, the earlier layer whose keys and values it reads.
  bool indexer = false;           // If not, it takes the last selection that was made, if any was.
};

struct ExpertsConfig {
  int64_t count = 0;  // 0 in a dense model.
  int64_t used = 0;
  int64_t ffn_size = 0;
  int64_t shared_size = 0;  // Of the feed-forward that every token takes (ffn_*_shexp); 0 is none.
  bool sigmoid = false;     // Or else a softmax over all experts.
  bool normalize = true;    // Divides the chosen shares by their sum,
  float scale = 1;          // and then multiplies them by this.
  int64_t groups = 1;       // Divides `count`. If there are several, each has at least 2 experts,
  int64_t groups_used = 1;  // and this many of them hold at least `used`.
};

// Gated DeltaNet.
struct RecurrentConfig {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads.
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;          // Of the convolution.
  bool tiled_heads = false;  // Value head j meets key head j % key_heads, and not j / their ratio.
  bool raw_decay = false;    // ssm_a holds A_log, and not -exp(A_log).
};

struct LatentConfig {
  int64_t query_rank = 0;  // 0 if attn_q gives the queries directly.
  int64_t rank = 0;        // Of the cached vector; 0 if attention is not latent.
  int64_t plain_size = 0;  // The part of a query or key that does not rotate.
  int64_t rope_size = 0;
  int64_t value_size = 0;
  float norm_epsilon = 1e-6F;  // Of the norms inside attention, and of the indexer's.
};

// Chooses the positions that a token attends to.
struct IndexerConfig {
  int64_t heads = 0;  // 0 if there is none.
  int64_t head_size = 0;
  int64_t top_k = 0;
  bool adjacent_pairs = false;  // Its first rope_size dimensions rotate at attention's frequencies.
};

// A second table, which gives each layer an input of its own.
struct LayerEmbeddingConfig {
  int64_t size = 0;        // For each layer; 0 is none.
  int64_t vocabulary = 0;  // The table's rows: at least the model's vocabulary.
};

// A DFlash drafter, which fills a block of masked rows at once.
struct BlockConfig {
  int64_t rows = 0;  // The last token and the masks. 0 in any other model.
  int64_t mask_token = 0;
  int64_t feature_width = 0;
  int64_t taps = 0;        // Of the convolutions along the block; 0 if there are none.
  int64_t group_size = 0;  // The columns that share a change to a tap.
  int64_t rank = 0;        // Of the selector; 0 if there is none.
  int64_t candidates = 0;
};

// Each one multiplies.
struct Scales {
  float embedding = 1;
  float residual = 1;  // A branch, before it is added.
  float logits = 1;
  float logit_cap = 0;  // If not 0, logits become cap * tanh(logits / cap).
};

struct ModelConfig {
  const AttentionConfig& AttentionOf(const LayerConfig& layer) const {
    return layer.kind == LayerConfig::Kind::kSliding ? sliding : attention;
  }

  // Whose equations it follows: llama, gpt2, gpt_oss, qwen35, gemma3, gemma4 or deepseek.
  std::string family;
  int64_t vocabulary = 0;
  int64_t hidden_size = 0;
  int64_t max_context = 0;  // Also the rows of position_embd.
  float norm_epsilon = 0;
  bool zero_centred_norms = false;  // RMS norms multiply by 1 + w, but for ssm_norm.
  bool tied_head = false;
  bool qk_norms = false;  // attn_q_norm and attn_k_norm, of one head's size.
  std::vector<LayerConfig> layers;
  AttentionConfig attention;  // Of full layers.
  AttentionConfig sliding;
  ExpertsConfig experts;
  RecurrentConfig recurrent;
  LatentConfig latent;
  IndexerConfig indexer;
  LayerEmbeddingConfig layer_embedding;
  Scales scales;
  BlockConfig block;
};

}  // namespace lathe
