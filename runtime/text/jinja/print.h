// Values as text, the way Python writes them.
#pragma once

#include <optional>
#include <string>

#include "runtime/text/jinja/value.h"

namespace lathe::jinja {

Text Str(const Value& value);
Text Repr(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text comma;
  Text colon;
};
Text ToJson(const Value& value, const JsonStyle& style);

// Markup is returned as it is.
Text EscapeHtml(const Value& value);

// `format % values` with %s, %r, %d and %f; `format.format(...)` with {}, {0} and {name}.
Text FormatPercent(const Text& format, const List& values);
Text FormatBraces(const Text& format, const Arguments& arguments);

// A number with this many digits after the point, correctly rounded.
std::string Fixed(double number, int64_t digits);

}  // namespace lathe::jinja
