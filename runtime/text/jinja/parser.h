#pragma once

#include <string_view>

#include "runtime/text/jinja/syntax.h"

namespace lathe::jinja {

// The template as a kBody, no taller than kMaxNesting.
Node Parse(std::string_view source);

}  // namespace lathe::jinja
