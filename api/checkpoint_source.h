// The compiler's side of ModelSource: hub names and checkpoints, through the compile cache.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/driver.h"
#include "api/model_source.h"
#include "frontends/checkpoint.h"

namespace lathe {

// Takes any MODEL, artifacts included.
absl::StatusOr<std::unique_ptr<ModelSource>> OpenSource(std::string_view model,
                                                        const LoadOptions& options);
// The same, but downloads only what ReadAssets needs.
absl::StatusOr<std::unique_ptr<ModelSource>> OpenTextSource(std::string_view model,
                                                            const LoadOptions& options);

struct ImportedModel {
  std::unique_ptr<Checkpoint> checkpoint;
  Compilation compilation;
};
// An artifact is an error, as it holds no graph.
absl::StatusOr<ImportedModel> ImportModel(const ModelSource& source);

}  // namespace lathe
