// The drafter "mtp": the model's own multi-token-prediction head, run once for each guess.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/engine.h"
#include "runtime/generation/drafter.h"

namespace lathe {

// `head` runs the program of frontends/mtp.h's checkpoint. Fails if it does not fit the target's.
absl::StatusOr<std::unique_ptr<Drafter>> MakeMtpDrafter(const Program& target,
                                                        std::unique_ptr<Engine> head);

}  // namespace lathe
