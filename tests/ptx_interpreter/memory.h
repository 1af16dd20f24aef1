// A device's global memory, and how the interpreter reports failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/devices/cuda/api.h"

namespace lathe::ptx {

// CUDA's codes that lathe's driver has no name for.
inline constexpr cuda::Result kNotInitialized{3}, kInvalidDevice{101}, kInvalidContext{201},
    kInvalidHandle{400}, kIllegalAddress{700}, kLaunchTimeout{702}, kIllegalInstruction{715},
    kMisalignedAddress{716}, kLaunchFailed{719}, kUnknown{999};

// Thrown inside the library, and returned as its code by the API call that meets it.
struct Error {
  cuda::Result code;
  std::string message;  // If any, printed.
};

// What undefined memory holds: NaN as f32 and as f16.
inline constexpr uint8_t kPoison = 0xFF;

// An address is an allocation's number above an offset, so it is no host pointer, is found at once,
// and stays invalid after it is freed.
class Memory {
 public:
  // An allocation. `writers` has, for every two bytes, the serial of the last workgroup to store.
  struct View {
    bool Holds(uint64_t address, size_t bytes) const {
      return address - start < size && bytes <= size - (address - start);
    }

    uint64_t start, size;
    uint8_t* data;
    uint32_t* writers;
  };

  uint64_t Allocate(size_t bytes) {
    // calloc leaves the pages that no kernel stores to unmapped.
    auto* writers = static_cast<uint32_t*>(std::calloc(bytes / 2 + 1, sizeof(uint32_t)));
    allocations_.push_back({std::vector(bytes, kPoison), {writers, std::free}});
    return kFirst + ((allocations_.size() - 1) << kOffsetBits);
  }

  // Gives the size, or 0 if no allocation starts there.
  size_t Free(uint64_t address) {
    if (!address || Around(address).start != address) return 0;
    return std::exchange(allocations_[(address - kFirst) >> kOffsetBits], {}).data.size();
  }

  // The only allocation that might hold the address.
  View Around(uint64_t address) {
    const uint64_t number = (address - kFirst) >> kOffsetBits;
    if (number >= allocations_.size()) return {};
    auto& [data, writers] = allocations_[number];
    return {kFirst + (number << kOffsetBits), data.size(), data.data(), writers.get()};
  }

  // Null unless one allocation holds all the bytes.
  uint8_t* Find(uint64_t address, size_t bytes) {
    const View view = Around(address);
    return view.Holds(address, bytes) ? view.data + (address - view.start) : nullptr;
  }

  // From 1, over all launches.
  uint32_t NextSerial() { return ++serial_; }

 private:
  struct Allocation {
    std::vector<uint8_t> data;
    std::unique_ptr<uint32_t, void (*)(void*)> writers = {nullptr, std::free};
  };

  static constexpr int kOffsetBits = 40;
  // Aligned no better than CUDA promises, and just below a carry, which 32-bit arithmetic loses.
  static constexpr uint64_t kFirst = (1ULL << 60) + (1ULL << 32) - 256;

  std::vector<Allocation> allocations_;
  uint32_t serial_ = 0;
};

}  // namespace lathe::ptx
