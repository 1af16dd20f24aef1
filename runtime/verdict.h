// Whether what a kernel wrote (`found`) agrees with what its twin wrote (`expected`).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace lathe {

struct Verdict {
  std::string fault;  // Empty if the kernel agrees with its twin.
  // False if the twin gave nothing to compare with, as with damaged weights.
  bool conclusive = true;
};

// Each row's error is judged against its RMS, and each value's against the largest, which shows a
// few wrong values in a wide row. Rounding errs as much in a row that happens to come out small, so
// no row counts as smaller than the average.
Verdict JudgeRows(std::span<const float> found, std::span<const float> expected, size_t rows);

// Both kernels choose among the same numbers, so not even a tie excuses a difference.
Verdict JudgeIndices(std::span<const float> found, std::span<const float> expected);

// Only the compiler knows the layout of a page, so this takes whatever either kernel changed.
// Scores that the twin leaves alone are never read.
Verdict JudgeChanges(std::span<const float> found, std::span<const float> expected,
                     std::span<const float> before, bool scores);

// For the fused head. It counts over several draws of noise.
class ChoiceJudge {
 public:
  Verdict Judge(std::span<const float> found, std::span<const float> expected, int64_t vocabulary);
  bool WantsMore() const;

 private:
  int64_t seen_ = 0;
  int64_t different_ = 0;
};

}  // namespace lathe
