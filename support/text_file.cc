#include "support/text_file.h"

#include <utf8proc.h>

#include <array>
#include <optional>
#include <utility>

#include "absl/strings/str_replace.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr std::string_view kLittleEndianMark = "\xFF\xFE";
constexpr std::string_view kBigEndianMark = "\xFE\xFF";

// `bytes` starts with its byte order mark, which is kept.
std::optional<std::string> FromUtf16(std::string_view bytes) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  const size_t high = bytes.starts_with(kBigEndianMark) ? 0 : 1;
  const auto unit = [&](size_t at) {
    return static_cast<uint8_t>(bytes[at + high]) << 8 | static_cast<uint8_t>(bytes[at + 1 - high]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    int32_t code = unit(at);
    if (code >> 10 == 0xD800 >> 10 && at + 2 < bytes.size() && unit(at + 2) >> 10 == 0xDC00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    if (!utf8proc_codepoint_valid(code)) return std::nullopt;
    std::array<uint8_t, 4> encoded;
    text.append(encoded.data(), encoded.data() + utf8proc_encode_char(code, encoded.data()));
  }
  return text;
}

absl::Status CheckUtf8(std::string_view text, std::string_view name) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  int64_t line = 1;
  int64_t column = 1;
  for (int64_t at = 0; at < std::ssize(text); ++column) {
    int32_t code = bytes[at];
    at += code < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (code <= 0) {
      return Invalid(name, ":", line, ":", column, ": the text is not valid UTF-8",
                     code == 0 ? " (it has a NUL byte, as UTF-16, UTF-32 and binary files do)"
                               : " (it may be Latin-1 or another code page)",
                     "; save it as UTF-8");
    }
    if (code != '\n') continue;
    ++line;
    column = 0;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name) {
  if (bytes.starts_with(kLittleEndianMark) || bytes.starts_with(kBigEndianMark)) {
    std::optional<std::string> text = FromUtf16(bytes);
    if (!text) return Invalid(name, " starts as UTF-16 text does but is not; save it as UTF-8");
    bytes = *std::move(text);
  }
  // A tool that took the mark for text may have added its own.
  size_t marks = 0;
  while (std::string_view(bytes).substr(marks).starts_with(kUtf8Mark)) marks += kUtf8Mark.size();
  bytes.erase(0, marks);
  if (bytes.find('\r') != bytes.npos) absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &bytes);
  RETURN_IF_ERROR(CheckUtf8(bytes, name));
  return bytes;
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  return DecodeText(std::move(bytes), path.native());
}

absl::Status WriteTextFile(const std::filesystem::path& path, std::string_view text) {
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  RETURN_IF_ERROR(file.Append(AsBytes(text)));
  return file.Commit();
}

}  // namespace lathe
