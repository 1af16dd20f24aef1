// One buffer of a kernel, alone, where any access outside it shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/devices/device.h"

namespace lathe {

// As f16 and as f32 it is NaN, so a result that depends on it changes.
inline constexpr std::byte kPoison{0xFF};

// On the CPU and on lavapipe, whose addresses are the host's, the buffer lies between two guard
// pages, and ends as near to the second as its alignment and its slack allow. The CUDA interpreter
// and the Metal shim check each access themselves, so there it has an allocation of just its size.
class Fence {
 public:
  struct Rules {
    int64_t alignment = 64;
    int64_t slack = 0;  // Bytes after the end that may be read. They hold poison.
  };

  Fence(Device& device, std::string name, Bytes content, Rules rules);
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence();

  const std::string& name() const { return name_; }
  DeviceAddress address() const { return start_ + lead_; }
  int64_t bytes() const { return bytes_; }
  // What it holds now, unless something around it was touched.
  absl::StatusOr<std::vector<std::byte>> Read() const;

 private:
  Device& device_;
  std::string name_;
  bool on_host_;
  int64_t bytes_;
  DeviceAddress start_ = 0;
  int64_t lead_ = 0;
  int64_t total_ = 0;  // From `start_`: poison, the buffer, and poison again.
  // An address in a guard page that was touched, which the signal's handler notes.
  volatile DeviceAddress touched_ = 0;

  friend struct Tripwire;
};

// A copy of some of a device's memory.
std::vector<std::byte> Download(Device& device, DeviceAddress address, int64_t bytes);

}  // namespace lathe
