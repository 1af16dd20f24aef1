// Parsers of option values. Each keeps a reference to where its value goes.
#pragma once

#include <charconv>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/names.h"
#include "support/status.h"

namespace lathe {

// Stores a value, or says what it should have been.
using Parser = std::function<absl::Status(std::string_view value)>;

// Takes all of the text, in decimal, whatever the locale.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// `target` is a T, a wider number or an optional one.
template <typename T>
Parser Number(auto& target, T min, T max = std::numeric_limits<T>::max()) {
  return [&target, min, max](std::string_view text) {
    const std::optional<T> parsed = ParseNumber<T>(text);
    if (const T value = parsed.value_or(0); parsed && value >= min && value <= max) {
      target = value;
      return absl::OkStatus();
    }
    return Invalid("\"", text, "\" is not a ", std::is_integral_v<T> ? "whole " : "",
                   "number from ", min, " to ", max);
  };
}

// A number from 1 to `max`, or "auto" for 0.
Parser AutoOrCount(auto& target, int32_t max = std::numeric_limits<int32_t>::max()) {
  return [&target, count = Number(target, 1, max)](std::string_view text) {
    if (NormalizeName(text) != "auto") return count(text);
    target = 0;
    return absl::OkStatus();
  };
}

// `target` is a string or an optional one.
Parser String(auto& target) {
  return [&target](std::string_view text) {
    target = text;
    return absl::OkStatus();
  };
}

// A string that `check` accepts.
Parser Checked(std::string& target, auto check) {
  return [&target, check](std::string_view text) {
    target = text;
    return check(text).status();
  };
}

// Reads `word` as if it were `meaning`.
Parser Synonym(std::string word, std::string meaning, Parser parse);

// Takes -1 too, which unsets `target`.
template <typename T>
Parser OrUnset(std::optional<T>& target, Parser parse) {
  return [&target, parse = std::move(parse)](std::string_view text) {
    target.reset();
    return text == "-1" ? absl::OkStatus() : parse(text);
  };
}

// Bytes, such as 900MiB, 1.5GiB, 2GB or 91726000B, or "auto" for 0.
Parser Size(int64_t& target);

// Any name that is not empty.
Parser Path(std::string& target);

// Stores the name as `names` spells it.
Parser Choice(std::string& target, std::vector<std::string> names);

// Stores `when_on` for 1, true, on or yes, and its opposite for 0, false, off or no.
Parser Switch(bool& target, bool when_on = true);

}  // namespace lathe
