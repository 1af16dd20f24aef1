// What the readers of every container share: opening a file, and saying what is wrong with it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "support/files.h"

namespace lathe {

// Refuses what a failed download leaves: an empty file, a Git LFS pointer or a web page.
absl::StatusOr<std::shared_ptr<const MappedFile>> MapModelFile(const std::filesystem::path& path);

// A dangling link counts, so that reading it is an error and is not taken for absence.
bool IsPresent(const std::filesystem::path& path);

// In order of name. Empty if the folder cannot be read.
std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder);

// Whether a file name that came from an index or a server cannot lead out of its folder.
bool StaysInside(std::string_view name);

absl::Status Damaged(const std::filesystem::path& path, std::string_view cause);
absl::Status Truncated(const std::filesystem::path& path, std::string_view cause);

// Text from a file, made safe for a one-line message however damaged it is.
std::string Quote(std::string_view text);

}  // namespace lathe
