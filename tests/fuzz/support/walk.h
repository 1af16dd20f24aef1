// Writes a text under a grammar's mask.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/grammar/grammar.h"

namespace lathe::fuzz {

// Keeps to `wanted` where the grammar allows, and then tries to end. Gives the text if it does end.
// On the way, requires that the mask is never empty and agrees with what is accepted.
std::optional<std::string> Walk(const Grammar& grammar, std::string_view wanted);

}  // namespace lathe::fuzz
