// Numbers out of raw bytes.
#pragma once

#include <bit>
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
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t bias = magnitude >= 0x7C00 ? 224 : 112;
  const float size = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                       : std::bit_cast<float>((magnitude << 13) + (bias << 23));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(size) | (bits & 0x8000U) << 16);
}

}  // namespace lathe
