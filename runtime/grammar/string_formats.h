// The values of JSON Schema's "format" that are known.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lathe::grammar {

// A pattern that only strings of the format match. It may leave out their rarer forms.
std::optional<std::string> PatternOfFormat(std::string_view format);

}  // namespace lathe::grammar
