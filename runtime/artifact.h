// The .lathe file: programs, packed weights and text assets in one. See docs/artifact.md.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine.h"
#include "runtime/program.h"
#include "support/files.h"

namespace lathe {

struct Artifact {
  struct Target {
    Program program;
    WeightSources weights;
  };
  std::vector<Target> targets;  // At least one, whether or not this machine can run any.
  FileSlice text_assets;        // For ParseTextAssets.
};

// Whether a file starts as an artifact does, whatever its name.
bool IsArtifact(const std::filesystem::path& path);

// Maps the file, and reads none of the weights.
absl::StatusOr<Artifact> OpenArtifact(const std::filesystem::path& path);

// Stores the weights once, as the first program loads them from `weights`. The others must have
// been compiled with those as their sources, which they find by Weight::source.
//
// Packs a slice at a time, also for a target that this machine cannot run. If the first program is
// for another architecture, that takes a `packer`: the same program, compiled for this one.
// `text_assets` comes from SerializeTextAssets. `threads` is as in RunOptions.
absl::Status WriteArtifact(const std::filesystem::path& path, std::span<const Program> programs,
                           const WeightSources& weights, std::string_view text_assets,
                           int threads = 0, const Program* packer = nullptr);

}  // namespace lathe
