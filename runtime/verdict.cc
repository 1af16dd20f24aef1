#include "runtime/verdict.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/status.h"

namespace lathe {
namespace {

// The coarsest rounding allowed is to int8, with one scale for 32 activations. Its error is uniform
// in a step of 1/127 of their largest, which is at most sqrt(32) times their RMS. A sum of products
// keeps that ratio. Sparse tensor cores have a scale for 64, but the probe's noise has no such
// peaks.
constexpr double kRoundingError = 1.633 / 127;  // sqrt(32 / 12)
// A gated activation multiplies two such sums, and a few rows may stray as far again.
constexpr double kTolerance = 4 * kRoundingError;

// The two largest of some 100,000 logits lie a fifth of their RMS apart on average, so rounding
// changes the choice in at most 3 * kRoundingError of all rows, or 4%. Without the logits, a near
// tie can be told from a fault only by how often it happens. Chance passes this limit less than
// once in 10,000 checks.
constexpr int64_t kLeastChoices = 6;  // Enough if they all agree.
constexpr int64_t kMostChoices = 24;
constexpr int64_t kMostNearTies = 6;

}  // namespace

Verdict JudgeRows(std::span<const float> found, std::span<const float> expected, size_t rows) {
  std::vector<double> errors(rows);
  std::vector<double> sizes(rows);
  double average = 0;
  double largest = 0;
  double worst = 0;
  bool finite = true;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i])) {
      finite = false;
      continue;
    }
    if (!std::isfinite(found[i])) return {"it gives NaN or infinity where its twin does not"};
    const double size = std::abs(expected[i]);
    const double error = std::abs(double{found[i]} - expected[i]);
    errors[i * rows / expected.size()] += error * error;
    sizes[i * rows / expected.size()] += size * size;
    average += size * size / static_cast<double>(rows);
    largest = std::max(largest, size);
    worst = std::max(worst, error);
  }
  if (worst == 0) return {.conclusive = finite && largest > 0};
  double ratio = worst / largest;
  for (size_t row = 0; row < rows; ++row) {
    ratio = std::max(ratio, std::sqrt(errors[row] / std::max(sizes[row], average)));
  }
  if (ratio <= kTolerance) return {.conclusive = finite};
  return {Cat("it differs from its twin by ", std::ceil(100 * std::min(ratio, 1.0)),
              ratio > 1 ? "% or more" : "%", ", where rounding explains ",
              std::floor(100 * kTolerance), "%"),
          finite};
}

Verdict JudgeIndices(std::span<const float> found, std::span<const float> expected) {
  if (std::ranges::any_of(expected, [](float x) { return std::isnan(x); })) {
    return {.conclusive = false};
  }
  return {std::ranges::equal(found, expected) ? "" : "it selects otherwise than its twin"};
}

Verdict JudgeChanges(std::span<const float> found, std::span<const float> expected,
                     std::span<const float> before, bool scores) {
  std::vector<float> ours;
  std::vector<float> theirs;
  for (size_t i = 0; i < before.size(); ++i) {
    if (expected[i] == before[i] && (scores || found[i] == before[i])) continue;
    ours.push_back(found[i]);
    theirs.push_back(expected[i]);
  }
  return JudgeRows(ours, theirs, 1);
}

Verdict ChoiceJudge::Judge(std::span<const float> found, std::span<const float> expected,
                           int64_t vocabulary) {
  for (size_t row = 0; row < found.size(); ++row, ++seen_) {
    if (expected[row] < 0) return {.conclusive = false};
    if (found[row] < 0 || found[row] >= static_cast<float>(vocabulary)) {
      return {"it gives NaN or no token where its twin chooses one"};
    }
    if (found[row] != expected[row] && ++different_ > kMostNearTies) {
      return {"it chooses other tokens than its twin more often than ties explain"};
    }
  }
  return {};
}

bool ChoiceJudge::WantsMore() const {
  return seen_ > 0 && seen_ < (different_ > 0 ? kMostChoices : kLeastChoices);
}

}  // namespace lathe
