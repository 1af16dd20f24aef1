// The tools that a request offers, and what their schemas say of an argument's type.
#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/grammar/budget.h"
#include "support/json.h"

namespace lathe {

struct Tool {
  // JSON's names for the types that the argument may have. None if the schema does not say, or if
  // the budget runs out.
  std::set<std::string> TypesOf(std::string_view argument, grammar::Budget& budget) const;

  std::string name;
  Json parameters;  // An object's schema.
  bool strict = false;
};

bool IsToolNamePart(char byte);
// Of an argument's name, in the formats that write it between tags.
bool IsKeyPart(char byte);

// From OpenAI's list. An error names the tool at fault.
absl::StatusOr<std::vector<Tool>> ReadTools(const Json& list);

const Tool* FindTool(std::span<const Tool> tools, std::string_view name);

// Null if `object` is no object, or lacks the key.
const Json& MemberOf(const Json& object, std::string_view key);

}  // namespace lathe
