// The report of `lathe bench --profile`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/profile.h"
#include "support/json.h"

namespace lathe::cli {

// What a device can do in a second. Zero, or absent, where that is not measured.
struct Ceilings {
  double bytes = 0;
  std::map<std::string, double> operations;  // By arithmetic.
};

// One profiled run, with its kernels by falling time. It outlives the program.
struct ProfileReport {
  // `devices` are names, by Kernel::device.
  ProfileReport(std::string phase, double seconds, double unprofiled_seconds,
                const Program& program, std::span<const std::string> devices,
                const Profile& profile);

  // `ceilings` are by Kernel::device.
  Json AsJson(const std::map<int64_t, Ceilings>& ceilings) const;
  std::string AsText(const std::map<int64_t, Ceilings>& ceilings) const;

  struct Row : KernelProfile {
    std::string name;
    std::vector<std::string> stage_names;
    std::string arithmetic;
    int64_t device = 0;
    std::string device_name;
    double seconds = 0;
  };
  std::string phase;
  double seconds;
  double unprofiled_seconds;
  std::vector<Row> rows;
  std::map<std::string, double> outside;  // As in Profile.
};

}  // namespace lathe::cli
