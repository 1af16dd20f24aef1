#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "ir/formats/format.h"

namespace lathe::quantize {

// Weights, read a row at a time so that no f32 copy of the whole is needed.
struct Matrix {
  int64_t rows = 0;
  int64_t width = 0;
  // Writes `width` values. Several threads call it at once.
  std::function<void(int64_t row, float* values)> read;

  // Views of whole rows. Formats that are neither floats nor encodable are slow to read.
  static Matrix Of(std::span<const float> values, int64_t width);
  static Matrix Of(const Format& format, std::span<const std::byte> blocks, int64_t width);
};

}  // namespace lathe::quantize
