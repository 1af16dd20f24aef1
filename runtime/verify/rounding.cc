#include "runtime/verify/rounding.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace lathe {
namespace {

// f16 has 11, but its weights are rounded too. f32 has 24, but a sum of 65,536 terms in another
// order errs by the square root of that count.
int SignificantBits(std::string_view arithmetic) {
  return arithmetic == "bf16" ? 8 : arithmetic == "f16" ? 9 : 16;
}

void RoundToInt8(std::span<float> row, size_t run) {
  for (size_t start = 0; start < row.size(); start += run) {
    const std::span values = row.subspan(start, std::min(run, row.size() - start));
    float largest = 0;
    for (const float x : values) largest = std::max(largest, std::abs(x));
    if (largest < 1e-30F) continue;
    for (float& x : values) x = std::nearbyint(x * (127 / largest)) * (largest / 127);
  }
}

void Shake(std::span<float> row, double share, uint32_t seed) {
  std::mt19937 random(seed);
  for (float& x : row) x *= 1 + share * (random() * 0x1p-31 - 1);
}

}  // namespace

void Round(std::span<float> row, std::string_view arithmetic, int way, uint32_t seed) {
  // A format has one run or the other.
  if (arithmetic == "int8") return RoundToInt8(row, way == 0 ? 32 : 16);
  if (arithmetic == "int8-sparse") return RoundToInt8(row, way == 0 ? 64 : 32);
  const int bits = SignificantBits(arithmetic);
  if (way > 0) return Shake(row, std::ldexp(1, -bits), seed);
  for (float& x : row) {
    int exponent = 0;
    const float fraction = std::frexp(x, &exponent);
    x = std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
  }
}

void Nudge(std::span<float> row, int way, uint32_t seed) {
  Shake(row, std::ldexp(way == 0 ? 1 : -1, -SignificantBits("f32")), seed);
}

double LeastError(std::string_view arithmetic) { return arithmetic == "f32" ? 0x1p-13 : 0x1p-9; }

}  // namespace lathe
