// Text files as users' editors and shells write them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

// Drops a byte order mark, and converts what it marks as UTF-16 to UTF-8. `name` is for messages.
absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name);

absl::StatusOr<std::string> ReadDecodedText(const std::filesystem::path& path);

}  // namespace lathe
