// The evidence that int6-bridge is fast on a device, and the gate that it opens. See
// docs/precision.md.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/devices/device.h"
#include "support/cache_folder.h"
#include "support/json.h"

namespace lathe {

// What reports and artifacts call the int6 kernels. Raise the number when a change to them makes
// earlier measurements void.
inline constexpr std::string_view kInt6Kernel = "lathe-int6-bridge-1";

struct Int6Measurement {
  bool emulated = false;      // No hardware ran the kernels, so the rates mean nothing.
  bool exact = false;         // Both forms ran, and gave the integers of the reference.
  bool imma_sp_seen = false;  // In the disassembly of the two-pass kernel.
  double two_pass_tops = 0;   // Counting the operations of the dense product.
  double single_pass_tops = 0;
  std::string note;  // Why one of the above is false or zero.
};

Json Int6Report(const DeviceInfo& device, const Int6Measurement& measurement);

// Returns the path of the file.
absl::StatusOr<std::filesystem::path> CacheInt6Report(const DeviceInfo& device, const Json& report,
                                                      const CacheFolder& cache = {});

// OK if the report passes for this device and kernel. Else the message says why it does not.
absl::Status JudgeInt6Report(const Json& report, const DeviceInfo& device, std::string_view kernel,
                             double min_tops);

// Judges the report that the options name, or else the cached one.
absl::Status Int6Gate(const RunOptions& options, const DeviceInfo& device, std::string_view kernel,
                      const CacheFolder& cache = {});

}  // namespace lathe
