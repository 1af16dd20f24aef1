// Elementary functions and float conversions, from plain arithmetic: generated code calls no
// library. Each works on any number of f32 lanes, and keeps NaN.
#pragma once

#include "codegen/builder.h"

namespace lathe::emit {

// Exactly 0 below -87, and finite for any large x.
Val Exp(Val x);
// NaN for an infinite x, so that a cap on the logits hides no overflow.
Val Tanh(Val x);
// log(1 + exp(x))
Val Softplus(Val x);
Val Sigmoid(Val x);
Val Silu(Val x);
// In its form with tanh.
Val Gelu(Val x);
// sin(x + quarter_turns * pi / 2), accurate up to |x| = 1e8.
Val Sine(Val x, int quarter_turns);
// `x`, or NaN where `witness` is infinite or NaN.
Val NanUnlessFinite(Val witness, Val x);
// The nearest I32, ties to even, for |x| < 2^22.
Val RoundToInteger(Val x);
// The largest magnitude among the lanes, as a scalar.
Val LargestMagnitude(Val x);
Val Abs(Val x);
// An I32 in the order of the floats, in which both zeros are alike.
Val OrderedBits(Val x);

// A matmul's input as I32 codes, in units of largest / kLargestInput. `largest` is the largest
// magnitude among the values; if it is too small to divide by, the codes are zeros.
inline constexpr int kLargestInput = 127;
Val InputCodes(Val values, Val largest);

// Halves are held as I16. Rounding is to the nearest. What f16 cannot hold becomes NaN, which
// always reaches the logits, where an infinite key might only drop out of a softmax.
Val HalfToFloat(Val half);
Val FloatToHalf(Val x);
Val FloatToBfloat(Val x);

}  // namespace lathe::emit
