#pragma once

#include "runtime/text/jinja/syntax.h"

namespace lathe::jinja {

// The output of a parsed template.
Text Evaluate(const Node& root, const Dict& variables);

}  // namespace lathe::jinja
