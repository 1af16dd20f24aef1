// The page of `lathe inspect --html`. Its markup, styles and scripts are in page/.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "api/driver/transcript.h"
#include "support/json.h"

namespace lathe::cli {

struct ShownProgram {
  Program program;
  Transcript transcript;
  std::vector<std::string> notices;
};

// Only an artifact has several programs. `profile` is ProfileModel's, or null.
absl::StatusOr<std::string> RenderPage(const Json& summary, std::span<const ShownProgram> programs,
                                       const Json& profile, const RunOptions& run);

}  // namespace lathe::cli
