// The drafter "model": a smaller model with the target's vocabulary, which decodes ahead of it.
#pragma once

#include <memory>

#include "runtime/engine.h"
#include "runtime/generation/drafter.h"

namespace lathe {

// Either model may pad its vocabulary further than the other. `vocabulary` is the target's.
std::unique_ptr<Drafter> MakeModelDrafter(std::unique_ptr<Engine> engine, int64_t vocabulary);

}  // namespace lathe
