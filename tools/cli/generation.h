// What the commands that generate text share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lathe/model.h"
#include "tools/cli/command.h"

namespace lathe::cli {

// How tokens are chosen, and where a reply ends.
void DeclareSampling(Options& options, GenerateOptions& target);
Option SystemOption(std::optional<std::string>& target);

const char* NameOf(FinishReason reason);
// Such as " at 12.5/s". Empty if no token ran.
std::string AtRate(int64_t tokens, double seconds);

}  // namespace lathe::cli
