// The compiler's side of ModelSource: hub names and checkpoints, through the compile cache.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/driver/driver.h"
#include "api/loading/model_source.h"
#include "api/quantization/quantization.h"
#include "frontends/checkpoint.h"

namespace lathe {

// Takes any MODEL, artifacts included.
absl::StatusOr<std::shared_ptr<ModelSource>> OpenSource(std::string_view model,
                                                        const LoadOptions& options);
// The same, but downloads only what ReadAssets needs.
absl::StatusOr<std::shared_ptr<ModelSource>> OpenTextSource(std::string_view model,
                                                            const LoadOptions& options);

// For a checkpoint that is not just its files.
std::shared_ptr<ModelSource> SourceOf(Checkpoint checkpoint, const LoadOptions& options);

// Compile and PrintIr of lathe/compiler.h, with the source's options.
absl::Status CompileSource(const std::shared_ptr<ModelSource>& source,
                           const std::filesystem::path& artifact);
absl::StatusOr<std::string> PrintSource(const std::shared_ptr<ModelSource>& source,
                                        std::string_view stage, const View& view = {});

// Fails if an option of calibration would be ignored.
absl::Status CheckCalibration(const CompileOptions& options);

// An artifact is an error, as it holds no graph.
// With `shapes_only` a config alone will do, and gives a checkpoint that only compiles.
absl::StatusOr<Checkpoint> ReadStoredCheckpoint(const ModelSource& source,
                                                bool shapes_only = false);
// The same, after any --quantize that has to run the model, which is done once for a source.
// `file_bytes` is as in QuantizeJob. A plain format is left to the pass, and to FindWeights.
absl::StatusOr<Checkpoint> ReadCheckpoint(const ModelSource& source, bool shapes_only = false,
                                          const FileBytes& file_bytes = nullptr);
// ModelSource::FindDrafter, for a form of the source's checkpoint.
absl::StatusOr<DrafterSource> DrafterFor(const ModelSource& source, const Checkpoint& target,
                                         const DrafterRequest& request);
absl::StatusOr<WeightSources> FindWeights(const Program& program, const Checkpoint& checkpoint);

// What one program is compiled for.
struct Goal {
  // For one of `options`' targets, whatever GPUs are here. If the only one is a CPU's, the GPUs
  // that `options` names join it.
  static absl::StatusOr<Goal> ForTarget(std::string_view target, const LoadOptions& options,
                                        const Checkpoint& checkpoint);
  // With no limit on the GPUs' memory.
  static absl::StatusOr<Goal> ForRoute(const Route& route, CompileOptions options);

  // Leaves to the CPU what does not fit on these.
  void Limit(std::span<const Site> gpus, const RunOptions& run, const Checkpoint& checkpoint);

  absl::StatusOr<Compilation> Import(const Checkpoint& checkpoint) const {
    return Compilation::Import(checkpoint, options, placement);
  }

  CompileOptions options;
  Placement placement;
};

// Through the compile cache. It does not report the program's fallbacks.
absl::StatusOr<Program> CompileOrReuse(const ModelSource& source, const Checkpoint& checkpoint,
                                       const Goal& goal);

}  // namespace lathe
