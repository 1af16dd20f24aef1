// The benchmark, for other commands.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "support/json.h"
#include "tools/cli/model_command.h"

namespace lathe::cli {

// What `lathe bench --profile --json` prints, for one short run that fits the model's context.
absl::StatusOr<Json> ProfileModel(ModelOpener opener, const std::string& model,
                                  const LoadOptions& load);

}  // namespace lathe::cli
