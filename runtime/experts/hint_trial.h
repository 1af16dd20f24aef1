// Decides whether look-ahead's hints pay, by timing steps with and without them.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace lathe {

// A trial runs pairs of steps of equal width, one with hints and one without, until the difference
// stands out from the noise or clearly does not. Its verdict holds for a while, and for twice as
// long each time that the next trial agrees.
class HintTrial {
 public:
  static constexpr int64_t kLeastPairs = 8;
  static constexpr int64_t kMostPairs = 32;
  static constexpr int64_t kShortestRest = 128;  // In steps.
  static constexpr int64_t kLongestRest = 1024;
  static constexpr double kLeastGain = 0.01;

  // Whether the next step, which has so many rows, should hint.
  bool Hints(int64_t rows) const;
  // What that step took. One that failed is not reported.
  void Record(int64_t rows, double seconds);

  // The latest verdict. Before the first, hints have not been seen to pay.
  bool pays() const { return pays_; }

 private:
  struct Step {
    bool hinted = false;
    double seconds = 0;
  };

  void Judge();

  std::map<int64_t, Step> unpaired_;  // By width.
  std::vector<double> gains_;         // Of each pair: the log of how much faster hints made it.
  bool pays_ = false;
  int64_t rest_ = 0;  // Between the last trial and the next, and how much of it is left.
  int64_t rest_left_ = 0;
};

}  // namespace lathe
