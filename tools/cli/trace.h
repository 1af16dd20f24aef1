// Profiles as a timeline, in the JSON trace format of Chrome, which Perfetto opens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "runtime/profile.h"

namespace lathe::cli {

// It outlives the program.
class Trace {
 public:
  // Runs follow one another on the timeline, each with at most about Profile::kMostSpans events.
  void Add(const std::string& phase, const Program& program, const Profile& profile);
  // `devices` are the names of the tracks, by Kernel::device.
  absl::Status Write(const std::filesystem::path& path, std::span<const std::string> devices) const;

  int64_t dropped() const { return dropped_; }

 private:
  std::string events_;  // Each after a comma.
  int64_t end_ = 0;     // In nanoseconds.
  int64_t dropped_ = 0;
};

}  // namespace lathe::cli
