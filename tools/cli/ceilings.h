// The machine's limits, against which speed is stated.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/devices/device.h"

namespace lathe::cli {

// Bytes per second, from memory that is far larger than the caches, if the process can take that
// much and stay within `budget`.
absl::StatusOr<double> MeasureReadBandwidth(int threads, int64_t budget);

// Bytes read and written per second by a GPU's copies within its memory.
absl::StatusOr<double> MeasureCopyBandwidth(const DeviceInfo& gpu, int64_t budget);

// Multiplies and adds per second, with this CPU's best instruction for a Program::arithmetic.
absl::StatusOr<double> MeasureDotPeak(std::string_view arithmetic, int threads);

}  // namespace lathe::cli
