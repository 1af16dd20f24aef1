// The stand-in's GPU: it compiles MSL for the host, and runs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "tests/metal/include/kernel_calls.h"

namespace stand_in {

using Entry = void (*)(const Inputs&);

// The kernel function called `name`. The error holds the compiler's messages.
absl::StatusOr<Entry> Compile(const std::string& source, const std::string& name, int family);

// A device address is the index of a Region, and below that, this many bits of offset.
inline constexpr int kOffsetBits = 40;

struct Region {
  std::byte* host = nullptr;  // Null once freed.
  uint64_t first = 0;         // The offset of its first byte.
  uint64_t bytes = 0;
  uint64_t usage = 0;  // As the running encoder declared it: 1 to read, 2 to write.
};

enum class Corruption : uint8_t { kNone, kWrong, kNan };

struct Grid {
  uint64_t groups = 0;
  uint64_t threads = 0;
  uint64_t shared_bytes = 0;
  std::string bytes;  // Bound as buffer 0.
};

// Stops at the first fault. For one caller at a time.
absl::Status Run(Entry entry, const Grid& grid, std::span<const Region> memory,
                 Corruption corruption);

}  // namespace stand_in
