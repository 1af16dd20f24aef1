// The drafter "ngram": guesses that the text goes on as it did at the most similar earlier place.
#pragma once

#include <memory>

#include "runtime/generation/drafter.h"

namespace lathe {

std::unique_ptr<Drafter> MakeLookupDrafter();

}  // namespace lathe
