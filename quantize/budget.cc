#include "quantize/budget.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/status.h"

namespace lathe::quantize {
namespace {

constexpr int64_t kBuckets = 1 << 14;

// The best choice so far among those whose spare bytes fall in one bucket.
struct Plan {
  int64_t spent = 0;  // Beyond the smallest candidates.
  double damage = std::numeric_limits<double>::infinity();
};

struct Step {
  uint16_t from = 0;  // The bucket before this tensor.
  uint16_t candidate = 0;
};

}  // namespace

// A knapsack, by dynamic programming. Taking the best gains per byte first would be simpler, but
// goes wrong when one tensor, such as the embedding, is a large part of the whole.
absl::StatusOr<std::vector<int>> SpendBudget(std::span<const std::vector<Candidate>> tensors,
                                             int64_t budget) {
  int64_t least = 0;
  int64_t most = 0;
  for (const std::vector<Candidate>& candidates : tensors) {
    const auto finite = [](const Candidate& c) { return std::isfinite(c.damage); };
    if (candidates.empty() || !std::ranges::all_of(candidates, finite)) {
      return Invalid("a tensor has no format whose damage could be measured; name a format");
    }
    least += std::ranges::min(candidates, {}, &Candidate::bytes).bytes;
    most += std::ranges::max(candidates, {}, &Candidate::bytes).bytes;
  }
  if (least > budget) {
    return Invalid("the smallest formats need ", least, " bytes, and the budget leaves ", budget,
                   "; raise it");
  }
  const int64_t spare = std::min(budget, most) - least;
  const int64_t bucket_bytes = spare / kBuckets + 1;
  const int64_t buckets = spare / bucket_bytes + 1;

  std::vector<Plan> plans(buckets);
  plans[0].damage = 0;
  std::vector<std::vector<Step>> steps;
  for (const std::vector<Candidate>& candidates : tensors) {
    const int64_t smallest = std::ranges::min(candidates, {}, &Candidate::bytes).bytes;
    std::vector<Plan> next(buckets);
    std::vector<Step>& step = steps.emplace_back(buckets);
    double cheaper = std::numeric_limits<double>::infinity();
    for (int64_t from = 0; from < buckets; ++from) {
      if (plans[from].damage >= cheaper) continue;
      cheaper = plans[from].damage;
      for (size_t c = 0; c < candidates.size(); ++c) {
        const Plan plan{plans[from].spent + candidates[c].bytes - smallest,
                        plans[from].damage + candidates[c].damage};
        const int64_t to = plan.spent / bucket_bytes;
        if (plan.spent > spare || plan.damage >= next[to].damage) continue;
        next[to] = plan;
        step[to] = {static_cast<uint16_t>(from), static_cast<uint16_t>(c)};
      }
    }
    plans = std::move(next);
  }

  std::vector<int> choices(tensors.size());
  int64_t bucket = std::ranges::min_element(plans, {}, &Plan::damage) - plans.begin();
  for (int64_t t = std::ssize(tensors) - 1; t >= 0; --t) {
    choices[t] = steps[t][bucket].candidate;
    bucket = steps[t][bucket].from;
  }
  return choices;
}

}  // namespace lathe::quantize
