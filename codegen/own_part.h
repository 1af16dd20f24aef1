// Sends a task to its part of a kernel, such as one of several outputs.
#pragma once

#include <functional>

#include "codegen/builder.h"

namespace lathe::emit {

// Units are numbered through all the parts, of which each has `units(part)`. Emits
// `body(part, number)` for every part, in a branch that only its own units take. There `number`
// counts from the part's first.
void ForOwnPart(Val unit, const auto& parts, auto units, auto body) {
  int64_t first = 0;
  for (const auto& part : parts) {
    const int64_t end = first + std::invoke(units, part);
    If((unit >= first) & (unit < end), [&] { body(part, unit - first); });
    first = end;
  }
}

}  // namespace lathe::emit
