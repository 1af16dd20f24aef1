// The rounding that a tuned kernel is permitted, done to the input of a plain one.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace lathe {

inline constexpr int kRoundings = 2;

// Applies one of kRoundings ways to round for a Cost::arithmetic. `seed` makes it repeatable.
void Round(std::span<float> row, std::string_view arithmetic, int way, uint32_t seed);

// Moves each value by a little more than f32's own error, in opposite directions for each way. So
// one of the ways flips any choice that is a near tie.
void Nudge(std::span<float> row, int way, uint32_t seed);

// The share of a result's size by which it may err even where rounding the input changes little.
double LeastError(std::string_view arithmetic);

}  // namespace lathe
