// What /metrics says, in Prometheus's text format.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "tools/server/scheduler.h"

namespace lathe::server {

// Of durations. Any thread may use it.
class Histogram {
 public:
  void Observe(double seconds);
  std::string Text(std::string_view name, std::string_view help) const;

 private:
  static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1,  0.25, 0.5,  1.0,
                                         2.5,  5.0,   10.0, 30.0, 60.0, 300.0};

  mutable std::mutex mutex_;
  std::array<int64_t, kBounds.size()> within_ = {};
  int64_t count_ = 0;
  double sum_ = 0;
};

class Metrics {
 public:
  // Any thread may call these.
  void Record(const Outcome& outcome);
  std::string Text(const SchedulerMetrics& counts) const;

 private:
  Histogram first_token_;
  Histogram next_token_;
};

}  // namespace lathe::server
