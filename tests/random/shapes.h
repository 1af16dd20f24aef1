// A random configuration of a random family.
#pragma once

#include <string>

#include "frontends/config.h"
#include "tests/random/dice.h"

namespace lathe {

// Any that the readers of configs accept, as long as it is tiny. One that is `for_gpu` mostly has
// heads that a GPU's kernels take. The context is left to the caller.
ModelConfig RandomConfig(Dice& dice, bool for_gpu);

std::string Describe(const ModelConfig& config);

}  // namespace lathe
