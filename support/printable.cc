#include "support/printable.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace lathe {
namespace {

// The bytes of the control character that `text` starts with, or 0.
size_t ControlBytes(std::string_view text) {
  if (absl::ascii_iscntrl(text[0])) return 1;
  return text.size() > 1 && text[0] == '\xC2' && (text[1] & 0xE0) == 0x80 ? 2 : 0;
}

}  // namespace

bool HasControlCharacter(std::string_view text) {
  while (!text.empty() && ControlBytes(text) == 0) text.remove_prefix(1);
  return !text.empty();
}

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t escaped = text[0] == '\n' || text[0] == '\t' ? 0 : ControlBytes(text);
    for (const unsigned char byte : text.substr(0, escaped)) {
      absl::StrAppendFormat(&shown, "\\x%02x", byte);
    }
    if (escaped == 0) shown += text[0];
    text.remove_prefix(std::max<size_t>(escaped, 1));
  }
  return shown;
}

}  // namespace lathe
