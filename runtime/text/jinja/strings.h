// Python's string operations, which the methods and the filters share.
#pragma once

#include <cstdint>

#include "runtime/text/jinja/unicode.h"
#include "runtime/text/jinja/value.h"

namespace lathe::jinja {

enum class Side { kLeft, kRight, kBoth };

// Missing `characters` or `separator` mean whitespace, and a missing or negative `limit` none.
Text Strip(const Text& text, const Value& characters, Side side);
List Split(const Text& text, const Value& separator, const Value& limit);
List SplitFromRight(const Text& text, const Value& separator, const Value& limit);
Text Replace(const Text& text, const Text& from, const Text& to, const Value& limit);
List SplitLines(const Text& text, bool keep_ends);
Text Join(const List& items, const Text& separator);

Text Recase(const Text& text, Case to);
Text Capitalize(const Text& text);
// Gives the case `first` to each character that follows no `is_in_word` one; lowers the others.
Text RecaseWords(const Text& text, Case first, bool (*is_in_word)(char32_t));

bool AnyCharacter(const Text& text, const std::function<bool(char32_t)>& predicate);
bool HasOnlyCase(const Text& text, Case wanted);

}  // namespace lathe::jinja
