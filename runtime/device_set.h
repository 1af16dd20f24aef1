// The devices of one engine, numbered as Kernel::device counts them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/program.h"

namespace lathe {

// Such as "cuda:0 (NVIDIA H100)".
std::string DeviceLabel(const DeviceInfo& info);

// For each of a drafter's devices, the target's that it stands for.
absl::StatusOr<std::vector<int64_t>> HostDevices(const Program& drafter, const Program& target);

class DeviceSet {
 public:
  // Checks that each GPU runs its target. From then on, a GPU's errors name it.
  absl::Status Open(const Program& program, int threads, std::vector<std::unique_ptr<Device>> gpus);
  // The CPU and the GPUs of another set, as HostDevices numbers them there.
  void OpenBeside(const Program& program, DeviceSet& host, std::span<const int64_t> numbers);

  int64_t size() const { return std::ssize(devices_); }
  Device& operator[](int64_t index) { return *devices_[index]; }
  CpuDevice& cpu() { return static_cast<CpuDevice&>(*devices_[0]); }

  struct Place {
    int64_t device = 0;
    DeviceAddress address = 0;
  };
  // Within a device, or between any two.
  absl::Status Copy(Place to, Place from, int64_t bytes);
  // For all of them, even if one fails.
  absl::Status Wait();

 private:
  std::vector<std::shared_ptr<Device>> devices_;
  std::vector<std::byte> between_gpus_;
};

}  // namespace lathe
