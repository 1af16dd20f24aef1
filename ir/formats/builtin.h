#pragma once

#include <vector>

#include "ir/formats/format.h"

namespace lathe {

// The descriptions that the registry starts with.
std::vector<Format> BuiltinFormats();

}  // namespace lathe
