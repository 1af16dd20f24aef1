// What `lathe bench` has measured, and its two printed forms.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lathe/model.h"
#include "lathe/telemetry.h"
#include "runtime/devices/device.h"
#include "tools/cli/console.h"
#include "tools/cli/drafts.h"
#include "tools/cli/profile.h"
#include "tools/cli/trace.h"

namespace lathe::cli {

// One half of the benchmark. Work is operations for prefill, and bytes read for decode.
struct Speed {
  double tokens_per_second = 0;
  double work_per_token = 0;
  double measured_ceiling = 0;
  Telemetry telemetry;  // Of the timed runs together.

  bool timed() const { return tokens_per_second > 0; }
  double work_per_second() const { return tokens_per_second * work_per_token; }
  // A model that fits the CPU's caches can beat the memory.
  double ceiling() const { return std::max(measured_ceiling, work_per_second()); }
  double share() const { return work_per_second() / ceiling(); }
};

struct BenchResults {
  Json AsJson() const;
  Table AsTable() const;

  ModelInfo info;
  int threads = 0;
  std::string arithmetic;
  Speed depth;  // Filling the cache, once and with no warm-up.
  Speed prefill;
  Speed decode;  // Plain.
  std::optional<DraftSpeed> drafted;
  std::map<int64_t, double> step_seconds;  // By the rows in a step.
  std::vector<std::string> devices;
  std::vector<ProfileReport> profiles;
  Trace trace;
  std::map<int64_t, Ceilings> ceilings;  // For the profiles, by Kernel::device.
  int64_t decode_device = 0;
  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t peak_rss_bytes = 0;
  int64_t budget_bytes = 0;
  bool cpu_alone = true;
  std::optional<DeviceInfo> decoder;  // None if decode is skipped, or split between devices.
};

}  // namespace lathe::cli
