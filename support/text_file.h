// Text files as users' editors and shells write them. Every text that lathe reads from a file
// comes through here.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

// Gives valid UTF-8 with no byte order mark, no NUL, and "\n" for each "\r\n" or "\r". Takes UTF-8,
// or UTF-16 with its mark. Other encodings cannot be told apart, so they are errors, which start
// with "name:line:column".
absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name);

// ReadFile, then DecodeText.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// As an AtomicFile: whole, or not at all.
absl::Status WriteTextFile(const std::filesystem::path& path, std::string_view text);

}  // namespace lathe
