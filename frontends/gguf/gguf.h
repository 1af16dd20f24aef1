// Models in GGUF files. A path may be any part of a split one.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "frontends/gguf/reader.h"
#include "frontends/hyperparameters.h"

namespace lathe {

absl::StatusOr<Checkpoint> OpenGguf(const std::filesystem::path& path);

// The part that holds the metadata.
absl::StatusOr<GgufFile> OpenFirstGgufPart(const std::filesystem::path& path);

struct GgufConfig {
  Hyperparameters keys;
  ModelConfig model;  // Without what the tensors decide.
};
absl::StatusOr<GgufConfig> ReadGgufConfig(const GgufFile& file);

absl::StatusOr<TextAssets> ReadGgufTextAssets(const GgufFile& file);

}  // namespace lathe
