#pragma once

#include "absl/status/status.h"
#include "lathe/options.h"
#include "runtime/program.h"

namespace lathe {

// Fails, by the flag's name, for an option that is wrong in itself or for this program.
absl::Status CheckRunOptions(const Program& program, const RunOptions& options);

}  // namespace lathe
