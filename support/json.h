// Parses JSON as model files write it. Include <nlohmann/json.hpp> to use the result.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

// Keeps the order of keys, at a cost that is quadratic in an object's size.
using Json = nlohmann::ordered_json;
// Sorts the keys. For huge objects, such as a vocabulary or a safetensors header.
using SortedJson = nlohmann::json;

// Deeper nesting is refused, so that code may recurse over a parsed value.
inline constexpr int kMaxJsonDepth = 200;

// Beyond the standard, accepts a UTF-8 byte order mark, and Infinity, -Infinity and NaN, bare or as
// {"__float__": "NaN"}. Errors start with "name:line:column". Value is Json or SortedJson.
template <typename Value = Json>
absl::StatusOr<Value> ParseJson(std::string_view text, std::string_view name);

template <typename Value = Json>
absl::StatusOr<Value> ReadJson(const std::filesystem::path& path);

}  // namespace lathe
