#include "runtime/generation/cost_curve.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace lathe {
namespace {

constexpr int64_t kForgottenAfter = 1024;  // Rounds.
// The share of its extra cost that an amount is taken to have, if its timings are old or absent.
constexpr double kStaleShare = 0.7;
constexpr double kUntimedShare = 0.95;
// With only one amount timed, the share of its cost that is taken to grow with the amount.
constexpr double kFirstSlope = 0.15;
// Nothing is hoped of an amount over so many times the largest timed, so a bad try costs little.
constexpr int64_t kLongestLeap = 4;

}  // namespace

// The lower median, as whatever else the machine does only adds time.
double CostCurve::Timings::Typical() const {
  const auto [a, b, c] = latest;
  if (count < 3) return count == 1 ? a : std::min(a, b);
  return std::clamp(c, std::min(a, b), std::max(a, b));
}

// One timing may be an accident, so it is soon doubted.
bool CostCurve::Timings::Fresh() const { return age <= (count == 1 ? 8 : count == 2 ? 32 : 128); }

void CostCurve::Record(int64_t amount, double seconds) {
  Timings& timings = timings_[amount];
  timings.latest[timings.count++ % timings.latest.size()] = seconds;
  timings.age = 0;
}

void CostCurve::Age() {
  std::erase_if(timings_, [](const auto& entry) { return entry.second.age >= kForgottenAfter; });
  points_.clear();
  for (auto& [amount, timings] : timings_) {
    ++timings.age;
    double seconds = timings.Typical();
    if (!points_.empty() && !timings.Fresh()) {
      if (timings.count == 1) continue;
      seconds -= (1 - kStaleShare) * std::max(0.0, seconds - points_.front().seconds);
    }
    points_.push_back({amount, seconds});
  }
  for (int64_t i = std::ssize(points_) - 1; i > 0; --i) {
    points_[i - 1].seconds = std::min(points_[i - 1].seconds, points_[i].seconds);
  }
}

int64_t CostCurve::Padded(int64_t amount) const {
  return amount <= 2 ? amount : RoundUp(amount, tile_);
}

double CostCurve::Seconds(int64_t amount) const {
  if (points_.empty()) return 0;
  const auto above = std::ranges::upper_bound(points_, amount, {}, &Point::amount);
  if (above == points_.begin()) return above->seconds * amount / above->amount;
  const Point& below = above[-1];
  const int64_t beyond = Padded(amount) - Padded(below.amount);
  if (beyond == 0) return below.seconds;
  const bool between = above != points_.end();
  if (!between && amount > kLongestLeap * below.amount)
    return below.seconds * amount / below.amount;
  const Point& from = between ? below : points_.front();
  const Point& to = between ? *above : below;
  const int64_t run = Padded(to.amount) - Padded(from.amount);
  const double slope = run > 0 ? kUntimedShare * (to.seconds - from.seconds) / run
                               : kFirstSlope * below.seconds / below.amount;
  return below.seconds + slope * beyond;
}

bool CostCurve::Fresh(int64_t amount) const {
  return std::any_of(timings_.begin(), timings_.upper_bound(amount),
                     [](const auto& entry) { return entry.second.Fresh(); });
}

}  // namespace lathe
