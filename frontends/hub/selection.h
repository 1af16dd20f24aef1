// Which of a repository's files a model needs.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "frontends/hub/cache.h"

namespace lathe {

struct Selection {
  std::string selector;  // A file's path, a quantization's name, or empty.
  bool weights = true;
  bool raw = false;  // As in HubOptions.
};

// Calls `fetch` to put each needed file under `snapshot`, small ones first, and returns the model's
// path there. The code is NotFound where `files` lacks something.
absl::StatusOr<std::filesystem::path> GatherModel(
    const HubListing& files, const Selection& selection, const std::filesystem::path& snapshot,
    const std::function<absl::Status(const std::string& name)>& fetch);

}  // namespace lathe
