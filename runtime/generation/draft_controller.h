// Chooses the draft lengths that give the most tokens a second, from what it has been told of
// acceptance and of time. It reads no clock.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/generation/cost_curve.h"

namespace lathe {

// For one sequence in one round.
inline constexpr int64_t kMostDrafts = 15;

struct Guesses {
  std::vector<int32_t> tokens;
  std::vector<float> confidence;  // See Draft::confidence.
  int64_t verified = 0;           // How many of the tokens the step runs.
};

// Evidence fades, and hope returns with it. That is how a drafter that did not pay is tried again.
class DraftController {
 public:
  // How many guesses to ask for each of `sequences`, at most `reach`, of a drafter that takes time.
  // `rows` are those that the step has without them. The drafter must first read `unread` tokens.
  int64_t Ask(int64_t rows, int64_t sequences, int64_t reach, int64_t unread);
  // Sets how many of each sequence's guesses are worth a row.
  void Choose(int64_t rows, std::span<Guesses* const> batch) const;

  // The drafter was asked for so many guesses in all.
  void RecordDrafting(int64_t guesses, int64_t unread, double seconds);
  void RecordStep(int64_t rows, double seconds);
  // `chosen` are the round's tokens. The last one judges a guess that had no row, at no cost.
  void RecordOutcome(const Guesses& guesses, std::span<const int32_t> chosen);
  void EndRound();

 private:
  struct Tally {
    void Add(bool hit);
    void Fade(double kept_if_touched, double kept_if_not);
    // As if `weight` earlier trials had shown the chance `prior`.
    double Chance(double prior, double weight) const;

    double hits = 0;
    double trials = 0;
    bool touched = false;  // In this round.
  };
  static constexpr int kGrades = 16;
  static int GradeOf(float confidence);

  // For each depth, the chance that a guess is right if those before it are.
  std::array<double, kMostDrafts> ChancesByDepth() const;
  // The tokens a second that drafting has to beat.
  double RateToBeat(int64_t rows) const;

  CostCurve step_ = CostCurve(4);  // Kernels take rows in fours, or in multiples of that.
  CostCurve drafting_ = CostCurve(1);
  std::array<Tally, kMostDrafts> by_depth_;
  std::array<Tally, kGrades> by_confidence_;
  int64_t asked_ = 0;  // Guesses in this round, and in the one before.
  int64_t asked_before_ = 0;
  bool idle_ = false;  // Drafting did not pay when last considered.
  // What catching up after a pause has taken so far, and the seconds that are saved up for more.
  double catch_up_seconds_ = 0;
  double catch_up_tokens_ = 0;
  double savings_ = 0;
};

}  // namespace lathe
