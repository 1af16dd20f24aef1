#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/text/jinja/value.h"

namespace lathe::jinja {

// Reads JSON as Python does. All strings in the result, keys too, are marked.
absl::StatusOr<Value> ParseJson(std::string_view json);

}  // namespace lathe::jinja
