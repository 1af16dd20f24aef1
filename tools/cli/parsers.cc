#include "tools/cli/parsers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace lathe::cli {

Parser Path(std::string& target) {
  return [&target](std::string_view text) {
    target = text;
    return text.empty() ? Invalid("the name is empty") : absl::OkStatus();
  };
}

Parser Choice(std::string& target, std::vector<std::string> names) {
  return [&target, names = std::move(names)](std::string_view text) {
    const auto name = std::ranges::find(names, NormalizeName(text), NormalizeName);
    if (name == names.end()) {
      return Invalid("\"", text, "\" is not one of ", absl::StrJoin(names, ", "));
    }
    target = *name;
    return absl::OkStatus();
  };
}

Parser Switch(bool& target, bool when_on) {
  return [&target, when_on](std::string_view text) {
    std::string word;
    RETURN_IF_ERROR(Choice(word, {"1", "true", "on", "yes", "0", "false", "off", "no"})(text));
    target = (word == "1" || word == "true" || word == "on" || word == "yes") == when_on;
    return absl::OkStatus();
  };
}

}  // namespace lathe::cli
