// Python counts, strips and splits strings by code point. Ours are UTF-8, checked where they enter.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lathe::jinja {

struct Character {
  char32_t code;
  size_t size;  // In bytes.
};

size_t ValidUtf8Prefix(std::string_view text);
Character CharacterAt(std::string_view text, size_t at);
Character CharacterBefore(std::string_view text, size_t at);
size_t CountCharacters(std::string_view text);
std::string Utf8(char32_t code);

bool IsSpace(char32_t code);
bool IsDigit(char32_t code);
bool IsLetter(char32_t code);
bool IsLower(char32_t code);
bool IsUpper(char32_t code);
bool IsPrintable(char32_t code);
inline bool IsCased(char32_t code) { return IsLower(code) || IsUpper(code); }

// Where the whitespace that starts at `at` ends, and where that which ends at `at` starts.
size_t SkipSpace(std::string_view text, size_t at);
size_t SkipSpaceBack(std::string_view text, size_t at);

enum class Case { kLower, kUpper, kTitle };

// The character at `at` in another case, which may take several characters.
std::string RecaseAt(std::string_view text, size_t at, Case to);

}  // namespace lathe::jinja
