// All that the runtime asks of a device. One conformance suite holds every driver to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/devices/gpu_target.h"
#include "runtime/program.h"
#include "support/files.h"

namespace lathe {

// An address as the device's kernels see it. Adding to it moves within its allocation.
using DeviceAddress = uint64_t;

struct DeviceInfo {
  Api api = Api::kCpu;
  int index = 0;  // Among the devices of its API.
  std::string name;
  std::string driver;       // Changes with the driver's version. Part of the key of any evidence.
  std::string target;       // The best that it runs, as GpuTarget::Name gives it.
  bool software = false;    // Such as lavapipe. Never chosen automatically.
  bool integrated = false;  // Its memory is the host's.
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;
  int64_t max_allocation = 0;
  std::string unusable;   // If not empty, why Open would fail, and the remedy.
  bool emulated = false;  // A stand-in for a driver, which is chosen as a real one is.
};

// One stage of a launch.
struct Dispatch {
  int64_t kernel = 0;  // From Device::Load.
  int64_t groups = 0;  // Workgroups, or a CPU's tasks. Below 2^31, and may pass any axis limit.
  // rows, span, pages, then the launch's bindings: see Stage. The kernel takes all or the first
  // few.
  std::vector<uint64_t> arguments;
  int64_t work = 0;  // About how many multiply-adds one group does, for keeping submissions short.
};

// Dispatches, made ready to run again and again: a CUDA graph, or Vulkan command buffers. It is
// destroyed before its device, and before any memory that it uses is freed.
class Recording {
 public:
  virtual ~Recording() = default;
};

// For one thread at a time. Everything happens in the order of the calls, and each dispatch sees
// all that earlier ones wrote. No memory is kResourceExhausted. A lost device is kUnavailable, from
// then on for every call that can fail; freeing and destroying still work.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // 256-byte aligned, and holding anything. The device's end frees what is left.
  virtual absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) = 0;
  virtual void Free(DeviceAddress allocation) = 0;

  // Addresses and sizes are multiples of 4. Host memory is free again, or filled, on return.
  virtual absl::Status Upload(DeviceAddress to, Bytes from) = 0;
  virtual absl::Status Download(std::span<std::byte> to, DeviceAddress from) = 0;
  virtual absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) = 0;

  virtual absl::StatusOr<int64_t> Load(const Stage& stage) = 0;
  // What the driver compiles a stage to, as its maker's disassembler reads it.
  virtual absl::StatusOr<std::string> MachineCode(const Stage& /*stage*/) {
    return absl::UnimplementedError("the driver does not give out machine code");
  }
  virtual absl::StatusOr<std::unique_ptr<Recording>> Record(
      std::span<const Dispatch> dispatches) = 0;
  // May return before the work is done.
  virtual absl::Status Launch(Recording& recording) = 0;
  virtual absl::Status Wait() = 0;
};

// Each GPU driver opens its library when first asked, so one binary starts on any machine. Listing
// fails, with the cause and the remedy, where the library is absent (kNotFound) or too old.
absl::StatusOr<std::vector<DeviceInfo>> ListCudaDevices();
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int index);
absl::StatusOr<std::vector<DeviceInfo>> ListVulkanDevices();
absl::StatusOr<std::unique_ptr<Device>> OpenVulkanDevice(int index);
absl::StatusOr<std::vector<DeviceInfo>> ListMetalDevices();
absl::StatusOr<std::unique_ptr<Device>> OpenMetalDevice(int index);

}  // namespace lathe
