// Models in GGUF files. A path may be any part of a split one.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "frontends/gguf/reader.h"

namespace lathe {

absl::StatusOr<Checkpoint> OpenGguf(const std::filesystem::path& path);

// The part that holds the metadata.
absl::StatusOr<GgufFile> OpenFirstGgufPart(const std::filesystem::path& path);

// All but what the tensors decide: the vocabulary, a tied head and stored rope divisors.
absl::StatusOr<ModelConfig> ReadGgufConfig(const GgufFile& file);

absl::StatusOr<TextAssets> ReadGgufTextAssets(const GgufFile& file);

}  // namespace lathe
