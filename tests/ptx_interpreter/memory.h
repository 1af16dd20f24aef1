// A device's global memory, and how the interpreter reports failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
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
  uint64_t Allocate(size_t bytes) {
    allocations_.emplace_back(bytes, kPoison);
    return kFirst + ((allocations_.size() - 1) << kOffsetBits);
  }

  // Gives the size, or 0 if no allocation starts there.
  size_t Free(uint64_t address) {
    if (!Find(address, 1) || (address - kFirst) % (1ULL << kOffsetBits)) return 0;
    return std::vector(std::move(allocations_[(address - kFirst) >> kOffsetBits])).size();
  }

  // Null unless one allocation holds all the bytes.
  uint8_t* Find(uint64_t address, size_t bytes) {
    const uint64_t number = (address - kFirst) >> kOffsetBits;
    const uint64_t offset = (address - kFirst) % (1ULL << kOffsetBits);
    if (number >= allocations_.size()) return nullptr;
    std::vector<uint8_t>& data = allocations_[number];
    return offset < data.size() && bytes <= data.size() - offset ? &data[offset] : nullptr;
  }

 private:
  static constexpr int kOffsetBits = 40;
  // Aligned no better than CUDA promises, and just below a carry, which 32-bit arithmetic loses.
  static constexpr uint64_t kFirst = (1ULL << 60) + (1ULL << 32) - 256;

  std::vector<std::vector<uint8_t>> allocations_;
};

}  // namespace lathe::ptx
