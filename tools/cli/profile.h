// The report of `lathe bench --profile`.
#pragma once

#include <map>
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
  ProfileReport(std::string phase, double seconds, const Program& program, const Profile& profile);

  // `ceilings` are by Kernel::device.
  Json AsJson(const std::map<int64_t, Ceilings>& ceilings) const;
  std::string AsText(const std::map<int64_t, Ceilings>& ceilings) const;

  struct Row : KernelProfile {
    std::string name;
    std::vector<std::string> stage_names;
    std::string arithmetic;
    int64_t device = 0;
    double seconds = 0;
  };
  std::string phase;
  double seconds;
  std::vector<Row> rows;
};

}  // namespace lathe::cli
