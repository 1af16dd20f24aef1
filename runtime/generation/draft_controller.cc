#include "runtime/generation/draft_controller.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace lathe {
namespace {

// What an unknown drafter is hoped to achieve, and how many trials each kind of hope is worth.
constexpr double kHope = 0.7;
constexpr double kHopeWeight = 3;
constexpr double kConfidenceWeight = 4;
// What is left of evidence after a round that adds to it, and after one that does not.
constexpr double kKeptWhenAdded = 1 - 1.0 / 16;
constexpr double kKeptWhenUnused = 1 - 1.0 / 128;
// A drafter's confidence already follows the text, so what it is worth changes slowly.
constexpr double kKeptOfConfidence = 1 - 1.0 / 64;
// Timings are noisy, so time spent on drafts must earn this much more than plain decoding would.
constexpr double kMargin = 1.1;
// A drafter that has been idle must first read what it missed. This share of time is for that.
constexpr double kCatchUpShare = 0.03;

}  // namespace

void DraftController::Tally::Add(bool hit) {
  hits += hit;
  trials += 1;
  touched = true;
}

void DraftController::Tally::Fade(double kept_if_touched, double kept_if_not) {
  // Stopping short of zero keeps them from becoming subnormal, and slow.
  const double kept = std::exchange(touched, false) ? kept_if_touched : kept_if_not;
  hits = hits > 1e-6 ? hits * kept : 0;
  trials = trials > 1e-6 ? trials * kept : 0;
}

double DraftController::Tally::Chance(double prior, double weight) const {
  return (hits + prior * weight) / (trials + weight);
}

int DraftController::GradeOf(float confidence) {
  return confidence > 0 ? static_cast<int>(std::min<float>(confidence * kGrades, kGrades - 1)) : 0;
}

std::array<double, kMostDrafts> DraftController::ChancesByDepth() const {
  std::array<double, kMostDrafts> chances = {};
  for (int64_t depth = 0; depth < kMostDrafts; ++depth) {
    chances[depth] = by_depth_[depth].Chance(depth > 0 ? chances[depth - 1] : kHope, kHopeWeight);
  }
  return chances;
}

double DraftController::RateToBeat(int64_t rows) const {
  return kMargin * rows / step_.Seconds(rows);
}

int64_t DraftController::Ask(int64_t rows, int64_t sequences, int64_t reach, int64_t unread) {
  if (!step_.Fresh(rows)) return 0;
  if (idle_ && unread * catch_up_seconds_ > savings_ * catch_up_tokens_) return 0;
  const auto chances = ChancesByDepth();
  const double plain = step_.Seconds(rows);
  int64_t best = 0;
  double best_rate = 0;
  double survival = 1;
  double gain = 0;
  for (int64_t count = 1; count <= std::min(reach, kMostDrafts); ++count) {
    survival *= chances[count - 1];
    gain += sequences * survival;
    const int64_t guesses = count * sequences;
    const double seconds = step_.Seconds(rows + guesses) + drafting_.Seconds(guesses);
    const double rate = (rows + gain) / seconds;
    if (gain > RateToBeat(rows) * (seconds - plain) && rate > best_rate) {
      best = count;
      best_rate = rate;
    }
  }
  idle_ = best == 0;
  asked_ = best * sequences;
  return best;
}

void DraftController::Choose(int64_t rows, std::span<Guesses* const> batch) const {
  for (Guesses* guesses : batch) guesses->verified = 0;
  if (!step_.Fresh(rows)) return;  // A plain round comes first, to compare with.

  struct Row {
    double gain;  // The chance that it gives a token.
    Guesses* owner;
  };
  std::vector<Row> offered;
  const auto chances = ChancesByDepth();
  for (Guesses* guesses : batch) {
    const std::vector<float>& said = guesses->confidence;
    double survival = 1;
    for (size_t i = 0; i < guesses->tokens.size(); ++i) {
      survival *= i < said.size()
                      ? by_confidence_[GradeOf(said[i])].Chance(said[i], kConfidenceWeight)
                      : chances[i];
      offered.push_back({survival, guesses});
    }
  }
  std::ranges::sort(offered, std::greater(), &Row::gain);

  // The drafter's time is spent whatever is verified. It only lowers the rate that rounds like this
  // one can keep up, which is the price of the step's time.
  std::vector<double> tokens = {static_cast<double>(rows)};
  double rate = RateToBeat(rows);
  for (const Row& row : offered) {
    const double seconds = step_.Seconds(rows + std::ssize(tokens)) + drafting_.Seconds(asked_);
    tokens.push_back(tokens.back() + row.gain);
    rate = std::max(rate, tokens.back() / seconds);
  }
  const auto profit = [&](int64_t count) {
    return tokens[count] - rate * step_.Seconds(rows + count);
  };
  int64_t best = 0;
  for (int64_t count = 1; count < std::ssize(tokens); ++count) {
    if (profit(count) > profit(best)) best = count;
  }
  for (const Row& row : std::span(offered).first(best)) ++row.owner->verified;
}

void DraftController::RecordDrafting(int64_t guesses, int64_t unread, double seconds) {
  // A round gives each sequence at most one token more than was asked for, so twice as many.
  if (unread <= 2 * asked_before_) return drafting_.Record(guesses, seconds);
  const double usual = drafting_.Seconds(guesses);
  if (usual == 0) return;  // The two parts cannot be told apart yet.
  const double extra = std::max(0.0, seconds - usual);
  catch_up_seconds_ += extra;
  catch_up_tokens_ += unread;
  savings_ = std::max(0.0, savings_ - extra);
}

void DraftController::RecordStep(int64_t rows, double seconds) {
  constexpr double kTick = 1e-9;  // A rate divides by it.
  step_.Record(rows, std::max(seconds, kTick));
  savings_ += kCatchUpShare * seconds;
}

void DraftController::RecordOutcome(const Guesses& guesses, std::span<const int32_t> chosen) {
  for (size_t i = 0; i < std::min(guesses.tokens.size(), chosen.size()); ++i) {
    const bool hit = guesses.tokens[i] == chosen[i];
    by_depth_[i].Add(hit);
    if (i < guesses.confidence.size()) by_confidence_[GradeOf(guesses.confidence[i])].Add(hit);
  }
}

void DraftController::EndRound() {
  step_.Age();
  drafting_.Age();
  for (Tally& tally : by_depth_) tally.Fade(kKeptWhenAdded, kKeptWhenUnused);
  for (Tally& tally : by_confidence_) tally.Fade(kKeptOfConfidence, 1);
  asked_before_ = std::exchange(asked_, 0);
}

}  // namespace lathe
