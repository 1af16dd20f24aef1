// Turns a grammar into a network.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/grammar/budget.h"
#include "runtime/grammar/grammar.h"
#include "runtime/grammar/network.h"

namespace lathe::grammar {

// The result is finished, and its first rule matches some text.
absl::StatusOr<Network> Compile(const Grammar& grammar, Budget budget);

}  // namespace lathe::grammar
