#pragma once

#include <algorithm>
#include <cstdint>

namespace lathe {

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

constexpr int LargestDivisor(int64_t number, int limit) {
  while (number % limit != 0) --limit;
  return limit;
}

// The product of two sizes. It stops far above any memory, yet low enough that a few can be added.
constexpr int64_t CappedProduct(int64_t a, int64_t b) {
  constexpr int64_t kCap = int64_t{1} << 59;
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kCap : std::min(product, kCap);
}

}  // namespace lathe
