#include "codegen/math.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "codegen/emitter.h"

namespace lathe::emit {
namespace {

// Adding this to a small f32 leaves the nearest integer in the low bits of the sum.
constexpr double kRounder = 0x1.8p23;
constexpr int32_t kRounderBits = 0x4B400000;
constexpr int32_t kInfinityBits = 0x7F800000;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The sum of sign^k * x^k / (first + step * k)!, for k below `terms`.
Val Series(Val x, int first, int step, int terms, int sign) {
  const auto coefficient = [&](int k) {
    return std::pow(sign, k) / std::tgamma(first + step * k + 1);
  };
  Val sum = coefficient(terms - 1);
  for (int k = terms - 2; k >= 0; --k) sum = Fma(x, sum, coefficient(k));
  return sum;
}

Val MagnitudeBits(Val x) { return Bitcast(x, I32) & 0x7FFFFFFF; }

bool HasHalves() {
  const InstructionSet& instructions = Emitter::Current().instructions();
  return instructions.Has("f16c") || instructions.Has("neon");
}

}  // namespace

Val Exp(Val x) {
  constexpr double kLn2High = 0x1.63p-1;  // Few bits, so that its product with n is exact.
  const Val clamped = Min(88.0, Max(-87.0, x));
  const Val shifted = Fma(clamped, std::numbers::log2e, kRounder);
  const Val n = shifted - kRounder;
  const Val rest = Fma(n, kLn2High - std::numbers::ln2, Fma(n, -kLn2High, clamped));
  const Val power = Bitcast((Bitcast(shifted, I32) + 127) << 23, F32);
  return Select(x < -87.0, 0, Series(rest, 0, 1, 7, 1) * power);
}

// Near zero, exp(y) - 1 would cancel, so a series gives it.
Val Tanh(Val x) {
  const Val y = Min(40.0, 2 * x);
  const Val grown = Select(Abs(y) < 0.5, y * Series(y, 1, 1, 8, 1), Exp(y) - 1);
  return NanUnlessFinite(x, grown / (grown + 2));
}

// max(x, 0) + log(1 + t) with t = exp(-|x|), and log(1 + t) = 2 atanh(t / (2 + t)).
Val Softplus(Val x) {
  const Val t = Exp(0 - Abs(x));
  const Val s = t / (2 + t);
  Val sum = 2.0 / 15;
  for (int k = 13; k > 0; k -= 2) sum = Fma(s * s, sum, 2.0 / k);
  return Fma(s, sum, Max(0.0, x));
}

Val Sigmoid(Val x) { return 1 / (1 + Exp(0 - x)); }

Val Silu(Val x) { return x / (1 + Exp(0 - x)); }

// (1 + tanh(z)) / 2 is the sigmoid of 2z.
Val Gelu(Val x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / (1 + Exp(x * Fma(x * x, -kSlope * 0.044715, -kSlope)));
}

// The angle becomes a fraction of a turn in 32 bits, where whole turns wrap around at no loss. So
// this needs neither f64 nor a fused multiply-add, which GPUs may lack.
Val Sine(Val x, int quarter_turns) {
  constexpr double kStepsPerRadian = 0x1p31 / std::numbers::pi;
  constexpr auto kWholeSteps = static_cast<int32_t>(kStepsPerRadian);
  const Val whole = Convert(x, I32);
  const Val rounded = Convert(whole, F32);
  const Val steps = whole * kWholeSteps + Convert(rounded * (kStepsPerRadian - kWholeSteps), I32) +
                    Convert((x - rounded) * kStepsPerRadian, I32);
  const Val nearest = (steps + (1 << 29)) >> 30;
  const Val rest = Convert(steps - (nearest << 30), F32) * (1 / kStepsPerRadian);
  const Val quadrant = nearest + quarter_turns;
  const Val square = rest * rest;
  const Val magnitude = Select(Equal(quadrant & 1, 0), rest * Series(square, 1, 2, 5, -1),
                               Series(square, 0, 2, 6, -1));
  return NanUnlessFinite(x, Bitcast(Bitcast(magnitude, I32) ^ ((quadrant & 2) << 30), F32));
}

Val NanUnlessFinite(Val witness, Val x) {
  return Select(MagnitudeBits(witness) < kInfinityBits, x, kNan);
}

Val RoundToInteger(Val x) { return Bitcast(x + kRounder, I32) - kRounderBits; }

Val Abs(Val x) { return Bitcast(MagnitudeBits(x), F32); }

// As integers, magnitudes keep their order and NaN is the largest.
Val LargestMagnitude(Val x) { return Bitcast(Fold(MagnitudeBits(x), Max), F32); }

Val OrderedBits(Val x) {
  const Val magnitude = Bitcast(Abs(x), I32);
  return Select(Bitcast(x, I32) < 0, 0 - magnitude, magnitude);
}

Val InputCodes(Val values, Val largest) {
  return RoundToInteger(values * Select(largest > 1e-30, kLargestInput / largest, 0));
}

Val HalfToFloat(Val half) {
  if (HasHalves()) return Convert(Bitcast(half, F16), F32);
  const Val bits = ZeroExtend(half, I32);
  const Val magnitude = bits & 0x7FFF;
  const Val normal = (magnitude << 13) + (112 << 23);
  const Val subnormal = Bitcast(Convert(magnitude, F32) * 0x1p-24, I32);
  const Val result = Select(magnitude < 0x400, subnormal,
                            Select(magnitude < 0x7C00, normal, normal | kInfinityBits));
  return Bitcast(result | ((bits & 0x8000) << 16), F32);
}

Val FloatToHalf(Val x) {
  x = Select(Abs(x) < 65520.0, x, kNan);
  if (HasHalves()) return Bitcast(Convert(x, F16), I16);
  const Val magnitude = MagnitudeBits(x);
  const Val normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  const Val subnormal = RoundToInteger(Abs(x) * 0x1p24);
  const Val result =
      Select(magnitude < (113 << 23), subnormal, Select(magnitude > kInfinityBits, 0x7E00, normal));
  return Convert(result | ((Bitcast(x, I32) >> 16) & 0x8000), I16);
}

Val FloatToBfloat(Val x) {
  const Val bits = Bitcast(x, I32);
  const Val rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return Convert(Select(MagnitudeBits(x) > kInfinityBits, 0x7FC0, rounded), I16);
}

}  // namespace lathe::emit
