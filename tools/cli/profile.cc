#include "tools/cli/profile.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_format.h"

namespace lathe::cli {
namespace {

// The ceiling that would hold a kernel back first, and how much of it the kernel reached.
struct Limit {
  Limit(const ProfileReport::Row& row, const std::map<int64_t, Ceilings>& all) {
    const auto ceilings = all.find(row.device);
    if (ceilings == all.end()) return;
    const auto consider = [&](const char* name, double work, double ceiling) {
      if (ceiling <= 0 || work / row.seconds / ceiling <= share) return;
      share = work / row.seconds / ceiling;
      bound = name;
    };
    consider("bandwidth", row.bytes, ceilings->second.bytes);
    const auto& peaks = ceilings->second.operations;
    if (const auto peak = peaks.find(row.arithmetic); peak != peaks.end()) {
      consider("compute", row.operations, peak->second);
    }
  }

  double share = 0;
  const char* bound = nullptr;
};

}  // namespace

ProfileReport::ProfileReport(std::string phase, double seconds, double unprofiled_seconds,
                             const Program& program, std::span<const std::string> devices,
                             const Profile& profile)
    : phase(std::move(phase)),
      seconds(seconds),
      unprofiled_seconds(unprofiled_seconds),
      outside(profile.outside.begin(), profile.outside.end()) {
  for (size_t i = 0; i < profile.kernels.size(); ++i) {
    if (profile.kernels[i].launches == 0) continue;
    const Kernel& kernel = program.kernels[i];
    Row row = {profile.kernels[i], kernel.name, {}, kernel.cost.arithmetic, kernel.device};
    row.device_name = devices[kernel.device];
    // A kernel that failed its checks runs as its twin.
    const auto& stages = row.stages.size() == kernel.stages.size() ? kernel.stages : kernel.twin;
    for (const Stage& stage : stages) row.stage_names.push_back(stage.name);
    for (const auto& stage : row.stages) row.seconds += stage.seconds;
    rows.push_back(std::move(row));
  }
  std::ranges::sort(rows, std::greater(), &Row::seconds);
}

Json ProfileReport::AsJson(const std::map<int64_t, Ceilings>& ceilings) const {
  Json kernels = Json::array();
  for (const Row& row : rows) {
    Json stages = Json::array();
    for (size_t i = 0; i < row.stages.size(); ++i) {
      stages.push_back({{"name", row.stage_names[i]},
                        {"seconds", row.stages[i].seconds},
                        {"tasks", row.stages[i].tasks}});
    }
    const Limit limit(row, ceilings);
    kernels.push_back({{"name", row.name},
                       {"device", row.device_name},
                       {"launches", row.launches},
                       {"seconds", row.seconds},
                       {"bytes", row.bytes},
                       {"operations", row.operations},
                       {"arithmetic", row.arithmetic},
                       {"bound", limit.bound ? Json(limit.bound) : Json()},
                       {"share", limit.bound ? Json(limit.share) : Json()},
                       {"stages", std::move(stages)}});
  }
  return {{"phase", phase},
          {"seconds", seconds},
          {"unprofiled_seconds", unprofiled_seconds},
          {"outside", outside},
          {"kernels", std::move(kernels)}};
}

std::string ProfileReport::AsText(const std::map<int64_t, Ceilings>& ceilings) const {
  const auto time = [&](double part) {
    return absl::StrFormat("%9.2f %5.1f%%", 1e3 * part, 100 * part / seconds);
  };
  std::string text = absl::StrFormat(
      "\n%s, %.2f ms (%.2f ms with no profile)\n%9s %6s %8s %9s %9s %7s %7s %-15s %s\n", phase,
      1e3 * seconds, 1e3 * unprofiled_seconds, "ms", "time", "launches", "MB", "GOP", "GB/s",
      "GOPS", " of ceiling", "kernel");
  double rest = seconds;
  for (const Row& row : rows) {
    const Limit limit(row, ceilings);
    absl::StrAppendFormat(
        &text, "%s %8d %9.1f %9.2f %7.1f %7.1f %-15s %s\n", time(row.seconds), row.launches,
        row.bytes / 1e6, row.operations / 1e9, row.bytes / row.seconds / 1e9,
        row.operations / row.seconds / 1e9,
        limit.bound ? absl::StrFormat("%3.0f%% %s", 100 * limit.share, limit.bound) : "", row.name);
    for (size_t i = 0; i < row.stages.size(); ++i) {
      const std::string& name = row.stage_names[i];
      if (name == row.name) continue;
      absl::StrAppendFormat(&text, "%s %62s of which %s\n", time(row.stages[i].seconds), "",
                            name.substr(name.rfind('.') + 1));
    }
    rest -= row.seconds;
  }
  absl::StrAppendFormat(&text, "%s %60s outside kernels\n", time(rest), "");
  for (const auto& [name, part] : outside) {
    absl::StrAppendFormat(&text, "%s %62s of which %s\n", time(part), "", name);
  }
  return text;
}

}  // namespace lathe::cli
