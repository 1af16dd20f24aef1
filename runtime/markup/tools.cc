#include "runtime/markup/tools.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "runtime/grammar/json_pointer.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr size_t kLongestName = 256;

// The schemas, and all that they refer to or combine, each once.
std::vector<const Json*> WithBranches(std::vector<const Json*> schemas, const Json& root,
                                      grammar::Budget& budget) {
  std::set<const Json*> seen(schemas.begin(), schemas.end());
  const auto add = [&](const Json* branch) {
    if (budget.Spend() && branch && seen.insert(branch).second) schemas.push_back(branch);
  };
  for (size_t next = 0; next < schemas.size() && budget.Spend(schemas[next]->size());) {
    const Json& schema = *schemas[next++];
    if (const Json& reference = MemberOf(schema, "$ref"); reference.is_string()) {
      add(grammar::Referent(reference.get_ref<const std::string&>(), root, budget));
    }
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : MemberOf(schema, keyword)) add(&branch);
    }
  }
  if (budget.exhausted()) return {};
  return schemas;
}

absl::StatusOr<Tool> ReadTool(const Json& entry) {
  const Json& function = entry.contains("function") ? entry["function"] : entry;
  const Json& name = MemberOf(function, "name");
  const Json& parameters = MemberOf(function, "parameters");
  Tool tool = {.name = name.is_string() ? name.get<std::string>() : "",
               .parameters = parameters,
               .strict = MemberOf(function, "strict") == true};
  if (tool.name.empty() || tool.name.size() > kLongestName ||
      !std::ranges::all_of(tool.name, IsToolNamePart)) {
    return Invalid("a function needs a \"name\" of letters, digits and _ - . : /, at most ",
                   kLongestName, " in all");
  }
  if (parameters.is_null()) tool.parameters = {{"additionalProperties", false}};
  if (!tool.parameters.is_object() ||
      (parameters.contains("type") && parameters["type"] != "object")) {
    return Invalid("the \"parameters\" of ", tool.name, " must be the JSON schema of an object");
  }
  tool.parameters["type"] = "object";
  return tool;
}

}  // namespace

const Json& MemberOf(const Json& object, std::string_view key) {
  static const Json none;
  const auto found = object.find(std::string(key));
  return found == object.end() ? none : *found;
}

std::set<std::string> Tool::TypesOf(std::string_view argument, grammar::Budget& budget) const {
  std::vector<const Json*> own;
  for (const Json* schema : WithBranches({&parameters}, parameters, budget)) {
    const Json& properties = MemberOf(*schema, "properties");
    if (!budget.SpendOn(argument) || !budget.Spend(properties.size() / 16)) return {};
    const Json& listed = MemberOf(properties, argument);
    own.push_back(listed.is_null() ? &MemberOf(*schema, "additionalProperties") : &listed);
  }
  std::set<std::string> types;
  for (const Json* schema : WithBranches(std::move(own), parameters, budget)) {
    for (const Json& type : MemberOf(*schema, "type")) {  // A string iterates as itself.
      const std::string name = type.is_string() ? type.get<std::string>() : "";
      if (!budget.SpendOn(name)) return {};
      if (type.is_string()) types.insert(name == "integer" ? "number" : name);
    }
    for (const Json& value : MemberOf(*schema, "enum")) {
      if (!budget.Spend()) return {};
      types.insert(value.type_name());
    }
    if (schema->contains("const")) types.insert(schema->at("const").type_name());
  }
  return types;
}

bool IsToolNamePart(char byte) {
  return absl::ascii_isalnum(byte) || std::string_view("_-.:/").find(byte) != std::string::npos;
}

bool IsKeyPart(char byte) { return std::string_view("<>\"\n").find(byte) == std::string::npos; }

absl::StatusOr<std::vector<Tool>> ReadTools(const Json& list) {
  if (!list.is_array() && !list.is_null()) return Invalid("\"tools\" must be a list of functions");
  std::vector<Tool> tools;
  std::set<std::string> names;
  for (const Json& entry : list) {
    absl::StatusOr<Tool> tool = ReadTool(entry);
    RETURN_IF_ERROR(WithContext(tool.status(), "tools[", tools.size(), "]"));
    if (!names.insert(tool->name).second) {
      return Invalid("two tools are named ", tool->name, "; give each its own name");
    }
    tools.push_back(*std::move(tool));
  }
  return tools;
}

const Tool* FindTool(std::span<const Tool> tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

}  // namespace lathe
