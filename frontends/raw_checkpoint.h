// A model's files as they are, whatever its architecture, for equations from outside lathe.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "frontends/settings.h"

namespace lathe {

inline constexpr int64_t kUnstatedContext = 4096;

struct RawCheckpoint {
  Checkpoint checkpoint;  // Tensors keep their names, and of the config it has only max_context.
  Settings settings;      // All of config.json, or all the GGUF's keys.
};

// These take what OpenCheckpoint, OpenGguf and OpenFolder do.
absl::StatusOr<RawCheckpoint> OpenRawCheckpoint(const std::filesystem::path& path);
absl::StatusOr<RawCheckpoint> OpenRawGguf(const std::filesystem::path& path);
absl::StatusOr<RawCheckpoint> OpenRawFolder(const std::filesystem::path& folder,
                                            const std::filesystem::path& weights);

}  // namespace lathe
