// Turns regular expressions into automata.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/grammar/automaton.h"

namespace lathe::grammar {

// The texts in which the pattern is found. An error says why there is no such automaton.
absl::StatusOr<Automaton> Matching(std::string_view pattern, Budget& budget);

// The same for a pattern of our own, where only the budget can fail.
Automaton MatchingOwn(std::string_view pattern, Budget& budget);

// The texts that contain none of the parts.
Automaton Excluding(std::span<const std::string> parts, Budget& budget);

}  // namespace lathe::grammar
