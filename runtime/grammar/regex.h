// Parses the regular expressions of JSON Schema, which are JavaScript's with the "u" flag.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/grammar/budget.h"
#include "runtime/grammar/characters.h"

namespace lathe::grammar {

struct Regex {
  enum class Kind : uint8_t {
    kSequence,
    kChoice,
    kCharacter,
    kRepeat,
    kStart,
    kEnd,
    kAhead,
    kNotAhead
  };

  // An error says what the text has that is wrong, or that no automaton can match.
  static absl::StatusOr<Regex> Parse(std::string_view text, Budget& budget);

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  Characters characters;
  int32_t least = 0;  // Repeats.
  std::optional<int32_t> most;
};

}  // namespace lathe::grammar
