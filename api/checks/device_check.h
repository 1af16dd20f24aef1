// Tries a device on small made-up models, for `lathe devices --check`.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/devices/device.h"

namespace lathe {

// Runs the kernels of every weight format beside their twins, whatever verdicts are cached, and
// compares the logits with those of -O0 on the CPU. A finding that is a fallback is a failure.
absl::StatusOr<std::vector<Decision>> CheckDevice(const DeviceInfo& device);

}  // namespace lathe
