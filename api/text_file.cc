#include "api/text_file.h"

#include <utf8proc.h>

#include <optional>
#include <utility>

#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace {

// `bytes` starts with its byte order mark.
std::optional<std::string> FromUtf16(std::string_view bytes) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  const size_t high = bytes[0] == '\xFE' ? 0 : 1;
  const auto unit = [&](size_t at) {
    return static_cast<uint8_t>(bytes[at + high]) << 8 | static_cast<uint8_t>(bytes[at + 1 - high]);
  };
  std::string text;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    int32_t code = unit(at);
    if (code >> 10 == 0xD800 >> 10 && at + 2 < bytes.size() && unit(at + 2) >> 10 == 0xDC00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    // A null means UTF-32, whose mark starts alike.
    if (code == 0 || !utf8proc_codepoint_valid(code)) return std::nullopt;
    uint8_t encoded[4];
    text.append(encoded, encoded + utf8proc_encode_char(code, encoded));
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
  if (std::optional<std::string> text = FromUtf16(bytes)) return *std::move(text);
  return Invalid(name, " starts as UTF-16 text does but is not; save it as UTF-8");
}

absl::StatusOr<std::string> ReadDecodedText(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  return DecodeText(std::move(bytes), path.native());
}

}  // namespace lathe
