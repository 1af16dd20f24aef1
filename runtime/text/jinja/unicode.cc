#include "runtime/text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "runtime/text/jinja/error.h"

namespace lathe::jinja {
namespace {

constexpr size_t kDecodingCost = 4;  // Decoding a character takes as long as copying these bytes.

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

bool InCategories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return first <= category && category <= last;
}

// The size is 0 where the bytes are not UTF-8.
Character Decode(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), text.size(), &code);
  return {static_cast<char32_t>(code), size < 0 ? 0 : static_cast<size_t>(size)};
}

std::string LowerAt(std::string_view text, size_t at) {
  const auto [code, size] = CharacterAt(text, at);
  if (code == U'İ') return "i\u0307";
  const bool is_final_sigma = code == U'Σ' && at > 0 && IsCased(CharacterBefore(text, at).code) &&
                              !IsCased(CharacterAt(text, at + size).code);
  return is_final_sigma ? "ς" : Utf8(utf8proc_tolower(code));
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view text) {
  size_t at = 0;
  while (const size_t size = Decode(text.substr(at)).size) at += size;
  return at;
}

Character CharacterAt(std::string_view text, size_t at) {
  SpendBytes(kDecodingCost);
  const Character character = Decode(text.substr(at));
  return character.size > 0 ? character : Character{U'\uFFFD', 1};
}

Character CharacterBefore(std::string_view text, size_t at) {
  do --at;
  while (at > 0 && IsContinuation(text[at]));
  return CharacterAt(text, at);
}

size_t CountCharacters(std::string_view text) {
  SpendBytes(text.size());
  return text.size() - std::ranges::count_if(text, IsContinuation);
}

std::string Utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool IsSpace(char32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85 ||
         InCategories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool IsDigit(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool IsLower(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool IsUpper(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }

bool IsLetter(char32_t code) {
  return InCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool IsPrintable(char32_t code) {
  return code == ' ' || InCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

size_t SkipSpace(std::string_view text, size_t at) {
  while (at < text.size()) {
    const auto [code, size] = CharacterAt(text, at);
    if (!IsSpace(code)) break;
    at += size;
  }
  return at;
}

size_t SkipSpaceBack(std::string_view text, size_t at) {
  while (at > 0) {
    const auto [code, size] = CharacterBefore(text, at);
    if (!IsSpace(code)) break;
    at -= size;
  }
  return at;
}

std::string RecaseAt(std::string_view text, size_t at, Case to) {
  if (to == Case::kLower) return LowerAt(text, at);
  const char32_t code = CharacterAt(text, at).code;
  // Small letters such as ß have no capital of their own: they take those of what they fold to.
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || !IsLower(code)) {
    return Utf8(to == Case::kUpper ? utf8proc_toupper(code) : utf8proc_totitle(code));
  }
  std::string result;
  for (int i = 0; i < count; ++i) {
    result += Utf8(i == 0 || to == Case::kUpper ? utf8proc_toupper(folded[i]) : folded[i]);
  }
  return result;
}

}  // namespace lathe::jinja
