// What an amount of work takes, such as a step of so many rows, learned from noisy timings.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace lathe {

// Where it knows little it guesses low, so that what might pay is tried, and so measured.
class CostCurve {
 public:
  // Until timings say otherwise, an amount above 2 costs as much as the next multiple of `tile`.
  explicit CostCurve(int64_t tile) : tile_(tile) {}

  void Record(int64_t amount, double seconds);
  // Ends a round. What was recorded in it counts from now on, and the rest grows older.
  void Age();

  // Never less for a larger amount. 0 while nothing is known.
  double Seconds(int64_t amount) const;
  // Whether this amount, or a smaller one, has been timed lately.
  bool Fresh(int64_t amount) const;

 private:
  struct Timings {
    double Typical() const;
    bool Fresh() const;

    std::array<double, 3> latest = {};
    int64_t count = 0;
    int64_t age = 0;  // In rounds.
  };
  struct Point {
    int64_t amount = 0;
    double seconds = 0;
  };

  int64_t Padded(int64_t amount) const;

  int64_t tile_;
  std::map<int64_t, Timings> timings_;
  std::vector<Point> points_;  // By amount.
};

}  // namespace lathe
