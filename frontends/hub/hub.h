// Turns a MODEL argument into a local path, downloading from the Hugging Face Hub where needed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

struct HubOptions {
  // False fetches only what ReadTextAssets needs. (A GGUF's first part holds both.)
  bool weights = true;
  // Called often while a file downloads, and last with `done` equal to `total`.
  std::function<void(std::string_view file, int64_t done, int64_t total)> progress;
  bool raw = false;  // Fetches a model that lathe has no family for, too.
};

// A path that exists is returned as it is. Otherwise `model` is `owner/repo[:file-or-quant]`, and
// the result is a file or folder in the Hugging Face cache, which the HF_* variables configure.
// A model that is wholly in the cache needs no network.
absl::StatusOr<std::filesystem::path> ResolveModel(std::string_view model,
                                                   const HubOptions& options = {});

}  // namespace lathe
