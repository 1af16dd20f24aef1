// Finds the fastest way to read a model's files, by trying each now and then on the real reads.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace lathe {

enum class ReadWay : uint8_t {
  kDirect,   // Past the page cache.
  kCached,   // Through it.
  kAdvised,  // Through it, and announced to the system as soon as it is queued.
};

// No rule holds for all disks, and the answer changes with what the page cache holds. So a trial
// gives the ways short turns, and its winner then stays, twice as long each time that it wins
// again.
class ReadTrial {
 public:
  static constexpr int64_t kTurnReads = 16;
  static constexpr int64_t kRounds = 3;
  static constexpr int64_t kShortestStay = 4096;
  static constexpr int64_t kLongestStay = 16 * kShortestStay;

  // In the order of their cost in CPU time and memory. A later one must be clearly faster to win.
  explicit ReadTrial(std::vector<ReadWay> ways);

  // The way for one more read.
  ReadWay Next();
  // `seconds` is the read's share of the time for which the disk was busy.
  void Record(ReadWay way, int64_t bytes, double seconds);

 private:
  struct Total {
    int64_t bytes = 0;
    double seconds = 0;
  };
  double Speed(ReadWay way) const;

  std::vector<ReadWay> ways_;
  std::array<Total, 3> totals_;  // By way, since the trial began.
  int64_t reads_ = 0;            // Likewise.
  ReadWay winner_;
  int64_t stay_ = kShortestStay / 2;
};

}  // namespace lathe
