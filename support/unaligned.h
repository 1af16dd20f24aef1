// Numbers out of raw bytes.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "support/files.h"

namespace lathe {

template <typename T>
T At(Bytes bytes, int64_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

inline float FromF16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int mantissa = bits & 1023;
  float size =
      std::ldexp(static_cast<float>(exponent > 0 ? mantissa + 1024 : 2 * mantissa), exponent - 25);
  if (exponent == 31) size = mantissa == 0 ? INFINITY : NAN;
  return bits >> 15 ? -size : size;
}

}  // namespace lathe
