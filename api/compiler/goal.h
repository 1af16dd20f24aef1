// From a checkpoint to one program and its weights.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/driver/driver.h"
#include "api/loading/model_source.h"
#include "frontends/checkpoint.h"

namespace lathe {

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

// Where each of the program's weights is read from. Those that --quantize changes are rounded then.
absl::StatusOr<WeightSources> FindWeights(const Program& program, const Checkpoint& checkpoint);

}  // namespace lathe
