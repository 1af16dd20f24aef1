#include "runtime/text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

namespace lathe::unicode {
namespace {

bool InCategories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return first <= category && category <= last;
}

// utf8proc's own decomposition sorts marks in quadratic time.
std::vector<int32_t> Decompose(std::string_view text) {
  std::vector<int32_t> codes;
  std::multimap<int, int32_t> marks;  // Those of one class keep their order.
  const auto flush_marks = [&] {
    for (const auto& [combining_class, mark] : marks) codes.push_back(mark);
    marks.clear();
  };
  while (!text.empty()) {
    const Character character = First(text);
    text.remove_prefix(character.size);
    std::array<int32_t, 4> parts;  // No canonical decomposition is longer.
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, nullptr);
    for (const int32_t code : std::span(parts).first(count)) {
      if (const int combining_class = utf8proc_get_property(code)->combining_class) {
        marks.emplace(combining_class, code);
      } else {
        flush_marks();
        codes.push_back(code);
      }
    }
  }
  flush_marks();
  return codes;
}

std::string Compose(std::vector<int32_t> codes) {
  const size_t count = codes.size();
  codes.push_back(0);  // The UTF-8 is written in place, with a terminator.
  const auto size = utf8proc_reencode(
      codes.data(), count, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  return {reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(size)};
}

}  // namespace

Sequence FirstSequence(std::string_view bytes) {
  const uint8_t lead = bytes[0];
  if (lead < 0x80) return {Sequence::kComplete, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t at = 1; at < size; ++at, low = 0x80, high = 0xBF) {
    if (at == bytes.size()) return {Sequence::kCutOff, at};
    const uint8_t byte = bytes[at];
    if (byte < low || byte > high) return {Sequence::kInvalid, at};
  }
  return {Sequence::kComplete, size};
}

std::optional<size_t> FindInvalid(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const Sequence sequence = FirstSequence(bytes.substr(at));
    if (sequence.state != Sequence::kComplete) return at;
    at += sequence.size;
  }
  return std::nullopt;
}

Character First(std::string_view text) {
  Character character;
  character.size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), text.size(), &character.code);
  return character;
}

Character Last(std::string_view text) {
  size_t at = text.empty() ? 0 : text.size() - 1;
  while (at > 0 && IsContinuation(text[at])) --at;
  return First(text.substr(at));
}

bool IsSpace(int32_t code) {
  return ('\t' <= code && code <= '\r') || code == 0x85 ||
         InCategories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool IsWordPart(int32_t code) {
  const bool joiner = code == 0x200C || code == 0x200D;
  return joiner || InCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         utf8proc_category(code) == UTF8PROC_CATEGORY_PC;
}

bool JoinsPrevious(int32_t code) {
  const bool hangul_vowel_or_final = 0x1161 <= code && code <= 0x11C2;
  return hangul_vowel_or_final || InCategories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

std::string Nfc(std::string_view text) {
  // Nothing below U+0300 changes.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) return std::string(text);
  // utf8proc loses this vowel after a Hangul syllable. It composes with nothing, so go around it.
  constexpr std::string_view kOYae = "\u11A7";
  std::string result;
  for (size_t at = 0; (at = text.find(kOYae)) != std::string_view::npos;) {
    result.append(Compose(Decompose(text.substr(0, at)))).append(kOYae);
    text.remove_prefix(at + kOYae.size());
  }
  result += Compose(Decompose(text));
  return result;
}

std::string Replace(std::string_view text, std::string_view character, std::string_view with) {
  std::string result;
  for (size_t at = 0; (at = text.find(character)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + character.size());
  }
  result += text;
  return result;
}

}  // namespace lathe::unicode
