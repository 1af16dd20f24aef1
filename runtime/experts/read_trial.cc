#include "runtime/experts/read_trial.h"

#include <algorithm>
#include <utility>

namespace lathe {
namespace {

constexpr double kClearlyFaster = 1.25;

}  // namespace

ReadTrial::ReadTrial(std::vector<ReadWay> ways) : ways_(std::move(ways)), winner_(ways_.front()) {}

ReadWay ReadTrial::Next() {
  const int64_t trial_reads = kRounds * kTurnReads * std::ssize(ways_);
  if (reads_ == trial_reads) {
    ReadWay best = ways_.front();
    for (const ReadWay way : ways_) {
      if (Speed(way) > kClearlyFaster * Speed(best)) best = way;
    }
    stay_ = best == winner_ ? std::min(2 * stay_, kLongestStay) : kShortestStay;
    winner_ = best;
  } else if (reads_ == trial_reads + stay_) {
    reads_ = 0;
    totals_ = {};
  }
  const int64_t read = reads_++;
  return read < trial_reads ? ways_[read / kTurnReads % ways_.size()] : winner_;
}

void ReadTrial::Record(ReadWay way, int64_t bytes, double seconds) {
  Total& total = totals_[static_cast<size_t>(way)];
  total.bytes += bytes;
  total.seconds += seconds;
}

double ReadTrial::Speed(ReadWay way) const {
  const Total& total = totals_[static_cast<size_t>(way)];
  return total.seconds > 0 ? total.bytes / total.seconds : 0;
}

}  // namespace lathe
