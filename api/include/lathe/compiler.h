// Public API: compiling a model. The library is `lathe::compiler`, as stable as lathe/model.h.
//
// `model` is a GGUF file, a folder or .safetensors file in Hugging Face layout, or a hub name
// `owner/repo[:file-or-quant]`, which is downloaded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lathe/model.h"
#include "lathe/options.h"

namespace lathe {

struct LoadOptions {
  CompileOptions compile;
  RunOptions run;
  bool strict = false;  // A fallback from what was asked for is an error, and not a notice.
  // Receives one line for the user, such as that compiling has begun. lathe itself prints nothing.
  std::function<void(std::string_view line)> on_notice;
  // Called often while a file downloads, and last with `done` equal to `total`.
  std::function<void(std::string_view file, int64_t done, int64_t total)> on_download;
  // Like on_notice, but the model keeps it, for when its device fails after loading.
  std::function<void(std::string_view line)> on_later_notice;
};

// Compiles, unless the compile cache has the program, and loads the weights. It also takes an
// artifact, for which `options.compile` must be left as it is.
absl::StatusOr<Model> Load(std::string_view model, const LoadOptions& options = {});

// Writes an artifact for Model::Open: whole, or not at all, and never over the model's own files.
// It holds a program for `compile.target` and for each of `compile.more_targets`, in each of
// `compile.precisions`, and the drafter that `run.draft` names.
absl::Status Compile(std::string_view model, const std::filesystem::path& artifact,
                     const LoadOptions& options = {});

// The IR at "import", "graph", "kernel", "plan", "llvm" or "asm", or a GPU's code as "simt", "ptx",
// "spirv" or "msl", for which no GPU need be present. The text itself is not stable.
absl::StatusOr<std::string> PrintIr(std::string_view model, std::string_view stage,
                                    const LoadOptions& options = {});

}  // namespace lathe
