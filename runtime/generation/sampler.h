// Chooses the next token from logits, with the meaning and order of transformers' processors:
// repetition penalty, suppression, temperature, top-k, top-p, min-p. OpenAI's penalties and bias
// come after the first.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

// No sum of penalties and bias within this can overflow a score.
inline constexpr float kLargestShift = 1e20;

struct SamplerSettings {
  float temperature = 0;  // 0 is greedy.
  int32_t top_k = 0;      // 0 is off.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  uint64_t seed = 0;
  std::vector<int32_t> suppressed;  // Never chosen.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int64_t prompt_length = 0;  // Those two count only the tokens after it.
  std::map<int32_t, float> bias;
};

class Sampler {
 public:
  // Changes the scores after the penalties, bias and suppression.
  using Filter = std::function<absl::Status(std::span<float>)>;

  static absl::StatusOr<Sampler> Create(SamplerSettings settings);

  // The token that follows `history`, whose length is its position. Nothing carries over from one
  // call to the next, so the choice is the same however the logits were scheduled.
  absl::StatusOr<int32_t> Sample(std::span<const float> logits, std::span<const int32_t> history,
                                 const Filter& filter = nullptr);

  // Whether the choice is the token with the largest logit, unless that one is suppressed.
  bool greedy() const;
  bool Suppresses(int32_t token) const;

 private:
  struct Candidate {
    int32_t token;
    float weight;  // Its probability over that of the likeliest token.
  };

  explicit Sampler(SamplerSettings settings) : settings_(std::move(settings)) {}

  void Score(std::span<const float> logits, std::span<const int32_t> history);
  void PenalizeReply(std::span<const int32_t> reply);
  void KeepTopK(float best);
  void KeepTopP();
  int32_t Draw(uint64_t position) const;

  SamplerSettings settings_;
  std::vector<float> scores_;
  std::vector<int32_t> counts_;  // For each token. Zeros between calls.
  std::vector<Candidate> candidates_;
};

// The tokens of the `count` largest scores, largest first. Of equal ones, the lowest token is
// first.
std::vector<int32_t> TopTokens(std::span<const float> scores, int64_t count);

// The logarithm of the softmax's denominator. The logits must be finite.
double LogSumExp(std::span<const float> logits);

}  // namespace lathe
