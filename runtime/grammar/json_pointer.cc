#include "runtime/grammar/json_pointer.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

std::string DecodePercents(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const bool escape =
        text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16).ptr == &text[i + 1] + 2;
    decoded += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

const Json* Child(const Json& parent, const std::string& step) {
  if (!parent.is_array()) {
    const auto found = parent.find(absl::StrReplaceAll(step, {{"~0", "~"}, {"~1", "/"}}));
    return found == parent.end() ? nullptr : &*found;
  }
  size_t index = parent.size();
  const char* end = step.data() + step.size();
  const bool whole = std::from_chars(step.data(), end, index).ptr == end;
  return whole && index < parent.size() ? &parent[index] : nullptr;
}

}  // namespace

std::optional<std::string> PathTo(const Json& target, const Json& from) {
  if (&target == &from) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& [key, value] : from.items()) {
    if (const std::optional<std::string> rest = PathTo(target, value)) {
      return Cat("/", absl::StrReplaceAll(key, {{"~", "~0"}, {"/", "~1"}}), *rest);
    }
  }
  return std::nullopt;
}

const Json* Referent(std::string_view reference, const Json& root, Budget& budget) {
  budget.SpendOn(reference);
  const std::string decoded = DecodePercents(reference);
  if (decoded != "#" && !decoded.starts_with("#/")) return nullptr;
  const Json* at = &root;
  for (std::string_view path = std::string_view(decoded).substr(1); at && !path.empty();) {
    const std::string step(path.substr(1, path.find('/', 1) - 1));
    path.remove_prefix(1 + step.size());
    budget.Spend(1 + at->size() / 16);
    at = Child(*at, step);
  }
  return at;
}

}  // namespace lathe::grammar
