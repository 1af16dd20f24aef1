// Lies outside devices/ because it needs the drivers, which need that folder.
#include "runtime/devices/registry.h"

#include "runtime/devices/cpu_device.h"
#include "support/status.h"

namespace lathe {
namespace {

struct Driver {
  Api api;
  absl::StatusOr<std::vector<DeviceInfo>> (*list)();
  absl::StatusOr<std::unique_ptr<Device>> (*open)(int index);
};

absl::StatusOr<std::vector<DeviceInfo>> ListCpu() { return std::vector{CpuDevice::Describe()}; }
absl::StatusOr<std::unique_ptr<Device>> RefuseCpu(int) { return Invalid("the CPU is not a GPU"); }

// In the order of Api.
constexpr Driver kDrivers[] = {{Api::kCpu, ListCpu, RefuseCpu},
                               {Api::kCuda, ListCudaDevices, OpenCudaDevice},
                               {Api::kVulkan, ListVulkanDevices, OpenVulkanDevice},
                               {Api::kMetal, ListMetalDevices, OpenMetalDevice}};

}  // namespace

absl::StatusOr<std::vector<DeviceInfo>> ListDevices(Api api) {
  ASSIGN_OR_RETURN(std::vector<DeviceInfo> devices, kDrivers[static_cast<int>(api)].list());
  if (!devices.empty()) return devices;
  return absl::NotFoundError(Cat("the ", ApiName(api), " driver finds no device; check that a GPU ",
                                 "is installed, and that this process may use it"));
}

DeviceList ListDevices() {
  DeviceList list;
  for (const Driver& driver : kDrivers) {
    if (const auto found = ListDevices(driver.api); found.ok()) {
      list.devices.insert(list.devices.end(), found->begin(), found->end());
    } else {
      list.absent.push_back({driver.api, found.status()});
    }
  }
  return list;
}

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(Api api, int index) {
  return kDrivers[static_cast<int>(api)].open(index);
}

}  // namespace lathe
