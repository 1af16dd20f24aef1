// Splits a template into tokens, and applies its whitespace control with Jinja's `trim_blocks` and
// `lstrip_blocks` on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/error.h"

namespace lathe::jinja {

struct Token {
  enum Kind { kData, kName, kNumber, kString, kSymbol, kEnd };
  Kind kind;
  std::string text;  // A string's is decoded. "{{", "}}", "{%" and "%}" are symbols.
  Position position;
};

// The last token is kEnd.
std::vector<Token> Lex(std::string_view source);

}  // namespace lathe::jinja
