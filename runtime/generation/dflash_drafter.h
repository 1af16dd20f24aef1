// DFlash: all of a round's guesses from one step over a block of masks.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/engine.h"
#include "runtime/generation/drafter.h"

namespace lathe {

// `own` runs a program with a DraftBlock, whose features are the target's taps.
absl::StatusOr<std::unique_ptr<Drafter>> MakeDFlashDrafter(const Engine& target,
                                                           std::unique_ptr<Engine> own);

}  // namespace lathe
