#include "runtime/experts/hint_trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lathe {

bool HintTrial::Hints(int64_t rows) const {
  if (rest_left_ > 0) return pays_;
  if (const auto first = unpaired_.find(rows); first != unpaired_.end()) {
    return !first->second.hinted;
  }
  // Taking turns to go first cancels a drift, such as that of a cache that is warming up.
  return gains_.size() % 2 == 0;
}

void HintTrial::Record(int64_t rows, double seconds) {
  if (rest_left_ > 0) {
    --rest_left_;
    return;
  }
  // A step that is too short for the clock still needs a logarithm.
  const Step step = {Hints(rows), std::max(seconds, 1e-9)};
  const auto [first, unpaired] = unpaired_.try_emplace(rows, step);
  if (unpaired) return;
  const double gain = std::log(first->second.seconds / step.seconds);
  gains_.push_back(step.hinted ? gain : -gain);
  unpaired_.erase(first);
  if (std::ssize(gains_) >= kLeastPairs && gains_.size() % 2 == 0) Judge();
}

void HintTrial::Judge() {
  const auto pairs = static_cast<double>(gains_.size());
  const double mean = std::accumulate(gains_.begin(), gains_.end(), 0.0) / pairs;
  double squares = 0;
  for (const double gain : gains_) squares += (gain - mean) * (gain - mean);
  const double doubt = 2 * std::sqrt(squares / (pairs - 1) / pairs);  // Two standard errors.

  const bool pays = mean > std::max(doubt, kLeastGain);
  if (!pays && mean + doubt > kLeastGain && std::ssize(gains_) < kMostPairs) return;
  rest_ = pays == pays_ ? std::clamp(2 * rest_, kShortestRest, kLongestRest) : kShortestRest;
  rest_left_ = rest_;
  pays_ = pays;
  gains_.clear();
  unpaired_.clear();
}

}  // namespace lathe
