// Compares texts by their tokens.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace lathe {

// How many tokens two texts have in common at their start.
inline int64_t CommonLength(std::span<const int32_t> a, std::span<const int32_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace lathe
