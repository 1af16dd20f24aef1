// Models in GGUF files. A path may be any part of a split one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "frontends/gguf/reader.h"
#include "frontends/hyperparameters.h"
#include "frontends/tensors.h"

namespace lathe {

absl::StatusOr<Checkpoint> OpenGguf(const std::filesystem::path& path);

// The part that holds the metadata.
absl::StatusOr<GgufFile> OpenFirstGgufPart(const std::filesystem::path& path);

// Those of all the parts, in the order of their data.
absl::StatusOr<std::vector<ListedTensor>> ListGgufTensors(const GgufFile& first);

// Of a type as ListedTensor spells it.
std::optional<uint32_t> GgufTypeId(std::string_view type);

struct GgufConfig {
  Hyperparameters keys;
  ModelConfig model;  // Without what the tensors decide.
};
absl::StatusOr<GgufConfig> ReadGgufConfig(const GgufFile& file);

absl::StatusOr<TextAssets> ReadGgufTextAssets(const GgufFile& file);

}  // namespace lathe
