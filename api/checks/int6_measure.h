// Runs and times the int6 kernels, for the report of `lathe devices --check`.
#pragma once

#include "absl/status/statusor.h"
#include "api/loading/int6_report.h"
#include "runtime/devices/device.h"

namespace lathe {

// Fails on a device without sparse tensor cores, which CUDA has from sm_80 on.
absl::StatusOr<Int6Measurement> MeasureInt6(const DeviceInfo& device);

}  // namespace lathe
