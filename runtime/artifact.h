// The .lathe file: programs, packed weights and text assets in one. See docs/artifact.md.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine.h"
#include "runtime/program.h"
#include "support/files.h"

namespace lathe {

// One of the precisions that an artifact carries.
struct Variant {
  std::string precision;     // Such as "int4-sparse".
  std::optional<double> kl;  // From the original model, if it was measured.
  std::string kernel;        // What a report must be about, if the variant needs one.
};

struct Artifact {
  struct Target {
    Program program;
    WeightSources weights;
    size_t variant = 0;
  };
  std::vector<Target> targets;          // At least one, whether or not this machine can run any.
  std::vector<Variant> variants;        // None if it was compiled without --precision.
  FileSlice text_assets;                // For ParseTextAssets.
  std::string drafter;                  // Such as "mtp", or empty if it holds none.
  std::vector<Target> drafter_targets;  // These serve every variant.
};

// Whether a file starts as an artifact does, whatever its name.
bool IsArtifact(const std::filesystem::path& path);

// Maps the file, and reads none of the weights.
absl::StatusOr<Artifact> OpenArtifact(const std::filesystem::path& path);

// Programs that share their weights. These are stored once, as the first program loads them from
// `weights`. The others must have been compiled with those as their sources, which they find by
// Weight::source.
struct ArtifactPart {
  std::vector<Program> programs;
  WeightSources weights;
  // If the first program is for another architecture: the same, compiled for this one.
  std::optional<Program> packer;
  std::optional<Variant> variant;  // Only the model's sole part may have none.
  // Not empty for a drafter, whose part comes last. Its weights that `weights.borrowed` finds among
  // the first part's are not stored again.
  std::string drafter;
};

// The size of the file that WriteArtifact makes of these. It needs only their programs.
int64_t ArtifactBytes(std::span<const ArtifactPart> parts, std::string_view text_assets);

// Packs a slice at a time, also for a target that this machine cannot run. `text_assets` comes from
// SerializeTextAssets. `threads` is as in RunOptions.
absl::Status WriteArtifact(const std::filesystem::path& path, std::span<const ArtifactPart> parts,
                           std::string_view text_assets, int threads = 0);

}  // namespace lathe
