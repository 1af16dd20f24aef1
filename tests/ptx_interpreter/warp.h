// The state that instructions act on.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tests/ptx_interpreter/kernel.h"

namespace lathe::ptx {

inline constexpr int kLanes = 32;
inline constexpr uint32_t kAllLanes = ~0U;

struct alignas(64) Row : std::array<uint32_t, kLanes> {};

struct Workgroup {
  // Who has touched a shared word since the last barrier: 0, a thread's number plus 1, or this.
  static constexpr uint16_t kSeveral = 0xFFFF;

  const Kernel& kernel;
  std::span<const uint8_t> parameters;
  Memory& memory;
  uint32_t first_serial;  // Every workgroup of this launch has a later one.
  uint32_t serial = 0, number = 0;
  std::vector<uint8_t> shared;
  std::vector<uint16_t> readers, writers;
};

struct Warp {
  // Lanes that are at the same instruction.
  struct Path {
    int32_t next;
    uint32_t lanes;
  };

  // A cp.async that nothing has waited for.
  struct Copy {
    int lane;
    uint32_t commits_since, offset;
    std::array<uint8_t, 16> data;
  };

  [[noreturn]] void Fail(const Instruction& at, int lane, cuda::Result code,
                         std::string_view what) const;

  Row* rows;
  uint32_t active;  // The lanes that run this instruction.
  uint32_t lanes;   // Those that exist.
  int first_thread;
  Workgroup* group;
  std::vector<Path> paths;
  std::vector<Copy> copies;
  int loops_left;
};

template <class T>
inline constexpr int kRowsOf = sizeof(T) == 8 ? 2 : 1;

template <class T>
T Get(const Row* row, int lane) {
  const uint32_t word = row[0][lane];
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(word | uint64_t{row[1][lane]} << 32);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(word);
  } else {
    return std::bit_cast<T>(
        static_cast<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>(word));
  }
}

// Narrow integers are extended to a word by their sign. As on a GPU, every NaN becomes the same.
template <class T>
void Put(Row* row, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    row[0][lane] = static_cast<uint32_t>(value);
    row[1][lane] = static_cast<uint64_t>(value) >> 32;
  } else if constexpr (std::is_integral_v<T>) {
    row[0][lane] = static_cast<uint32_t>(+value);
  } else if constexpr (sizeof(T) == 4) {
    row[0][lane] = __builtin_isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
  } else {
    const uint32_t bits = std::bit_cast<uint16_t>(value);
    row[0][lane] = (bits & 0x7FFF) > 0x7C00 ? 0x7FFF : bits;
  }
}

// Copies only these lanes.
void Merge(Row& to, const Row& from, uint32_t lanes);

inline void Commit(Warp& warp, int row, const Row& value) {
  if (warp.active == kAllLanes) {
    warp.rows[row] = value;
  } else {
    Merge(warp.rows[row], value, warp.active);
  }
}

}  // namespace lathe::ptx
