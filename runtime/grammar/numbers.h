// Sets of numbers, as automata over their decimal texts.
//
// They judge texts that have no exponent and no negative zero, and may accept others.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/grammar/automaton.h"

namespace lathe::grammar {

// The shortest such text that reads back as the finite `number`.
std::string DecimalOf(double number);

// The numbers that are the `bound` or lie on one side of it.
Automaton NumbersFrom(std::string_view bound, bool upward, Budget& budget);

// The divisor's digits, without its point, may make this number at most.
inline constexpr int kLargestDivisor = 1000;
std::optional<Automaton> MultiplesOf(std::string_view divisor, Budget& budget);

}  // namespace lathe::grammar
