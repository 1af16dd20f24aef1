// Chooses the next token from logits, with the meaning and order of transformers' processors:
// repetition penalty, suppression, temperature, top-k, top-p, min-p.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

struct SamplerSettings {
  float temperature = 0;  // 0 is greedy.
  int32_t top_k = 0;      // 0 is off.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  uint64_t seed = 0;
  std::vector<int32_t> suppressed;  // Never chosen.
};

class Sampler {
 public:
  // Changes the scores after the penalty and suppression.
  using Filter = std::function<absl::Status(std::span<float>)>;

  static absl::StatusOr<Sampler> Create(SamplerSettings settings);

  // The token that follows `history`, whose length is its position. Nothing carries over from one
  // call to the next, so the choice is the same however the logits were scheduled.
  absl::StatusOr<int32_t> Sample(std::span<const float> logits, std::span<const int32_t> history,
                                 const Filter& filter = nullptr);

  // Whether the choice is the token with the largest logit, unless that one is suppressed.
  bool greedy() const { return settings_.temperature == 0 && settings_.repetition_penalty == 1; }
  bool Suppresses(int32_t token) const;

 private:
  struct Candidate {
    int32_t token;
    float weight;  // Its probability over that of the likeliest token.
  };

  explicit Sampler(SamplerSettings settings) : settings_(std::move(settings)) {}

  void Score(std::span<const float> logits, std::span<const int32_t> history);
  void KeepTopK(float best);
  void KeepTopP();
  int32_t Draw(uint64_t position) const;

  SamplerSettings settings_;
  std::vector<float> scores_;
  std::vector<Candidate> candidates_;
};

}  // namespace lathe
