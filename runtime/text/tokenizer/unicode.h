// The little that tokenizers need to know of Unicode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lathe::unicode {

constexpr bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

// How some bytes begin: with a character, with the start of one that their end cuts off, or with a
// run that one U+FFFD should replace.
struct Sequence {
  enum State { kComplete, kCutOff, kInvalid };
  State state;
  size_t size;
};
Sequence FirstSequence(std::string_view bytes);  // They must not be empty.

// The offset at which the bytes stop being UTF-8.
std::optional<size_t> FindInvalid(std::string_view bytes);

// The rest take valid UTF-8.

struct Character {
  int32_t code;  // Negative, with no size, in an empty text.
  size_t size;
};
Character First(std::string_view text);
Character Last(std::string_view text);

bool IsSpace(int32_t code);
bool IsWordPart(int32_t code);

// Whether normalizing can fuse or swap it with the character before it.
bool JoinsPrevious(int32_t code);

std::string Nfc(std::string_view text);

std::string Replace(std::string_view text, std::string_view character, std::string_view with);

}  // namespace lathe::unicode
