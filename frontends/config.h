// A model's hyperparameters, with every default and every spelling resolved.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lathe {

struct RopeConfig {
  std::vector<float> frequencies;  // Radians per position for each pair, scaling applied.
  float magnitude = 1;             // Multiplies the cosines and sines (YaRN).
  bool adjacent_pairs = false;     // Pairs are (2i, 2i + 1), and not (i, i + head_size / 2).
};

struct ModelConfig {
  std::string family;  // "llama", which covers Mistral and SmolLM2.
  int64_t vocabulary = 0;
  int64_t hidden_size = 0;
  int64_t ffn_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t max_context = 0;
  int64_t sliding_window = 0;  // 0 is none.
  float norm_epsilon = 0;
  bool tied_head = false;
  RopeConfig rope;
};

}  // namespace lathe
