// The .lathe file: programs, packed weights and text assets in one. See docs/artifact.md.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/engine.h"
#include "runtime/program.h"
#include "support/files.h"

namespace lathe {

struct Artifact {
  // The first that this machine can run. Failing that, the first, which can still be inspected;
  // Engine::Create says what the CPU lacks.
  Program program;
  WeightSources weights;
  FileSlice text_assets;  // For ParseTextAssets.
};

// Whether a file starts as an artifact does, whatever its name.
bool IsArtifact(const std::filesystem::path& path);

// Maps the file, and reads none of the weights.
absl::StatusOr<Artifact> OpenArtifact(const std::filesystem::path& path);

// Packs the weights a slice at a time, also for a target that this machine cannot run.
// `text_assets` comes from SerializeTextAssets. `threads` is as in RunOptions.
absl::Status WriteArtifact(const std::filesystem::path& path, const Program& program,
                           const WeightSources& weights, std::string_view text_assets,
                           int threads = 0);

}  // namespace lathe
