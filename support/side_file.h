// The text files that come with a model, and so from strangers: JSON and chat templates.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace lathe {

// As ReadTextFile, but refuses a pipe or a device, which might never end, a Git LFS pointer, and a
// file that is larger than any real one.
absl::StatusOr<std::string> ReadSideFile(const std::filesystem::path& path);

}  // namespace lathe
