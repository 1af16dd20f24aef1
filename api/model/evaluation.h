// How well a model predicts a text, and how far it is from another model.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

// Evaluate holds about this much of each model's logits: enough rows to keep prefill's kernels
// busy.
inline constexpr int64_t kHeldLogitBytes = 32 << 20;

struct ModelState;

// Means over the scored tokens. Logarithms are natural.
struct Score {
  int64_t tokens = 0;
  double perplexity = 0;
  // These need a reference. The divergence is KL(reference || model).
  double reference_perplexity = 0;
  double kl_mean = 0;
  double top1_agreement = 0;
};

// Sums over rows of finite logits, and keeps none of them.
class Scorer {
 public:
  // `next` is the token that came. `reference` is as long as `logits`, or always empty.
  void Add(std::span<const float> logits, int32_t next, std::span<const float> reference = {});
  Score Result() const;

 private:
  int64_t tokens_ = 0;
  int64_t agreed_ = 0;
  double loss_ = 0;
  double reference_loss_ = 0;
  double kl_ = 0;
};

struct EvaluationOptions {
  // How many tokens of each window are context only. The first always is.
  int64_t skip = 1;
  std::function<void(int64_t done, int64_t total)> on_progress;  // In windows.
};

// Runs each window as a prompt from an empty cache, in `model` and in `reference` unless that is
// null. It holds only a few rows of logits at a time. Fails if there is no token to score.
absl::StatusOr<Score> Evaluate(ModelState& model, ModelState* reference,
                               std::span<const std::vector<int32_t>> windows,
                               const EvaluationOptions& options = {});

}  // namespace lathe
