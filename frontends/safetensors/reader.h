// The safetensors container: single files, and the index of a sharded model.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/tensors.h"

namespace lathe {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";

bool LooksLikeSafetensors(Bytes file);

absl::StatusOr<std::vector<ListedTensor>> ListSafetensors(const std::filesystem::path& path);

// For each shard's name, the tensors that it supplies.
using ShardIndex = std::map<std::string, std::set<std::string>>;
absl::StatusOr<ShardIndex> ReadShardIndex(const std::filesystem::path& path);

// The tensors that the index names, each from the shard that it names.
absl::StatusOr<std::vector<ListedTensor>> ListShards(const std::filesystem::path& folder,
                                                     const ShardIndex& index);

}  // namespace lathe
