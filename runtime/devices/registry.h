// Finds this machine's devices, through every driver.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/devices/device.h"

namespace lathe {

// Never empty. It fails with the cause and the remedy; kNotFound means that nothing is installed or
// plugged in, which is no fault.
absl::StatusOr<std::vector<DeviceInfo>> ListDevices(Api api);

struct DeviceList {
  struct Absence {
    Api api;
    absl::Status why;
  };
  std::vector<DeviceInfo> devices;  // In the order of Api, so the CPU is first.
  std::vector<Absence> absent;      // The APIs that have none.
};
DeviceList ListDevices();

// `index` is DeviceInfo::index. The CPU is opened with its code: see CpuDevice.
absl::StatusOr<std::unique_ptr<Device>> OpenGpu(Api api, int index);

}  // namespace lathe
