// The compiler's side of ModelSource: hub names and checkpoints, through the compile cache.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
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

}  // namespace lathe
