// A row of a tile as one vector, and the means to compile code over it for each instruction set.
#pragma once

#include <cstdint>

#include "quantize/tiles.h"

// A function gets an instruction set by being inlined into one of the clones of Vectorized.
#define LATHE_INLINE __attribute__((always_inline))

namespace lathe::quantize {

using Lanes = float __attribute__((vector_size(kTile * sizeof(float))));
using Integers = int32_t __attribute__((vector_size(sizeof(Lanes))));
using Words = uint32_t __attribute__((vector_size(sizeof(Lanes))));

LATHE_INLINE inline Lanes* RowsOf(Tile* tiles) { return reinterpret_cast<Lanes*>(tiles); }

LATHE_INLINE inline Lanes Splat(float value) { return value - Lanes{}; }
LATHE_INLINE inline Lanes Min(Lanes a, Lanes b) { return a < b ? a : b; }
LATHE_INLINE inline Lanes Max(Lanes a, Lanes b) { return a > b ? a : b; }
LATHE_INLINE inline Lanes Abs(Lanes x) {
  return __builtin_bit_cast(Lanes, __builtin_bit_cast(Words, x) & 0x7FFFFFFFU);
}
// NaN gives `low`.
LATHE_INLINE inline Lanes Clamp(Lanes x, float low, float high) {
  return Min(Max(x, Splat(low)), Splat(high));
}
// Adding 1.5 * 2^23 pushes the fraction out of a float.
LATHE_INLINE inline Lanes Round(Lanes x) { return (x + 0x1.8p23F) - 0x1.8p23F; }
LATHE_INLINE inline Lanes Truncate(Lanes x) {
  return __builtin_convertvector(__builtin_convertvector(x, Integers), Lanes);
}
// Zero where the quotient could overflow.
LATHE_INLINE inline Lanes Inverse(Lanes x) { return Abs(x) > 1e-30F ? 1 / x : Lanes{}; }
LATHE_INLINE inline Words ToWords(Lanes whole) {
  return __builtin_bit_cast(Words, __builtin_convertvector(whole, Integers));
}

inline constexpr float kLargestHalf = 65504;

// The nearest finite f16.
LATHE_INLINE inline Lanes RoundToHalf(Lanes x) {
  x = Clamp(x, -kLargestHalf, kLargestHalf);
  const Words bits = __builtin_bit_cast(Words, x);
  const Lanes power = __builtin_bit_cast(Lanes, bits & 0x7F800000U);
  const Lanes large = Max(power, Splat(0x1p-14F)) * 0x1.8p13F;
  const Words rounded = __builtin_bit_cast(Words, (x + large) - large);
  return __builtin_bit_cast(Lanes, rounded | (bits & 0x80000000U));  // Zero keeps its sign.
}

// The bits of a value that is an f16.
LATHE_INLINE inline Words HalfBits(Lanes x) {
  const Words bits = __builtin_bit_cast(Words, x);
  const Words normal = ((bits & 0x7FFFFFFFU) >> 13) - (112U << 10);
  const Words subnormal = ToWords(Min(Abs(x), Splat(1)) * 0x1p24F);
  return (bits >> 16 & 0x8000U) | (Abs(x) < 0x1p-14F ? subnormal : normal);
}

// A register's floats, and how many such vectors a product's loop is wide.
template <int kFloats, int kWide>
struct Registers {
  static constexpr int floats = kFloats;
  static constexpr int wide = kWide;
};

#ifdef __x86_64__
template <typename Body>
__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma"),
               min_vector_width(512))) void OnAvx512(const Body& body) {
  body(Registers<16, 4>{});
}

template <typename Body>
__attribute__((target("avx2,fma"))) void OnAvx2(const Body& body) {
  body(Registers<8, 2>{});
}
#endif

// Calls `body`, a LATHE_INLINE lambda that takes Registers, compiled for VectorsInUse().
template <typename Body>
void Vectorized(const Body& body) {
#ifdef __x86_64__
  if (VectorsInUse() == Vectors::kAvx512) return OnAvx512(body);
  if (VectorsInUse() == Vectors::kAvx2) return OnAvx2(body);
  body(Registers<4, 2>{});
#else
  body(Registers<4, 4>{});
#endif
}

}  // namespace lathe::quantize
