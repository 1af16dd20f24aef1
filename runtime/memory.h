// Memory on any device, which frees itself.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/devices/cpu_device.h"

namespace lathe {

// Of each weight and each page of the cache on a GPU, as of its allocations.
inline constexpr int64_t kGpuAlignment = 256;

// What memory is for, in the words of the error when there is too little.
struct Purpose {
  std::string_view name;
  std::string_view remedy;
};

// Fills memory with a pattern, which crosses the bus only once.
absl::Status Repeat(Device& device, DeviceAddress address, int64_t bytes, Bytes pattern);
absl::Status Zero(Device& device, DeviceAddress address, int64_t bytes);

// Starts as zeros, and is followed by `slack` more bytes. It must not outlive its device.
class Buffer {
 public:
  static absl::StatusOr<Buffer> Allocate(Device& device, int64_t bytes, const Purpose& purpose,
                                         int64_t slack = kSlackBytes);
  // The most bytes that the device allows in one.
  static int64_t Largest(const Device& device);

  DeviceAddress address() const { return AddressOf(start_.get()); }
  int64_t bytes() const { return start_ ? bytes_ : 0; }

 private:
  struct Free {
    void operator()(std::byte* start) const { device->Free(AddressOf(start)); }
    Device* device;
  };
  std::unique_ptr<std::byte, Free> start_;
  int64_t bytes_ = 0;
};

}  // namespace lathe
