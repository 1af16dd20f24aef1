// Places in a JSON document, as "$ref" names them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/grammar/budget.h"
#include "support/json.h"

namespace lathe::grammar {

// Such as "/$defs/a". Nothing if `target` does not lie within `from`.
std::optional<std::string> PathTo(const Json& target, const Json& from);

// What a reference such as "#/$defs/a" leads to, or null.
const Json* Referent(std::string_view reference, const Json& root, Budget& budget);

}  // namespace lathe::grammar
