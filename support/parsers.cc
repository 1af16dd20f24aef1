#include "support/parsers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace lathe {

Parser Path(std::string& target) {
  return [&target](std::string_view text) {
    target = text;
    return text.empty() ? Invalid("the name is empty") : absl::OkStatus();
  };
}

Parser Synonym(std::string word, std::string meaning, Parser parse) {
  return [word = std::move(word), meaning = std::move(meaning),
          parse = std::move(parse)](std::string_view text) {
    return parse(NormalizeName(text) == word ? std::string_view(meaning) : text);
  };
}

Parser Size(int64_t& target) {
  return [&target](std::string_view text) {
    constexpr std::pair<std::string_view, double> kUnits[] = {
        {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"kb", 1e3},
        {"mb", 1e6},     {"gb", 1e9},     {"b", 1},        {"", 1}};
    const std::string size = NormalizeName(text);
    const auto [unit, scale] =
        *std::ranges::find_if(kUnits, [&](auto u) { return size.ends_with(u.first); });
    const double bytes =
        scale * ParseNumber<double>(size.substr(0, size.size() - unit.size())).value_or(0);
    if (size != "auto" && !(bytes >= 1 && bytes < 0x1p60)) {
      return Invalid("\"", text, "\" is not a size such as 900MiB or 2GiB");
    }
    target = bytes;
    return absl::OkStatus();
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

}  // namespace lathe
