// The commands, each in the file of its name.
#pragma once

#include "tools/cli/command.h"
#include "tools/cli/model_command.h"

namespace lathe::cli {

// These need only the runtime.
NamedCommand RunCommand(ModelOpener opener);
NamedCommand BenchCommand(ModelOpener opener);
NamedCommand LogitsCommand(ModelOpener opener);
// Without a checker, it has no --check.
using DeviceChecker = absl::StatusOr<std::vector<Decision>> (*)(const DeviceInfo&);
NamedCommand DevicesCommand(DeviceChecker checker = nullptr);

// These are in compiler/.
NamedCommand CompileCommand();
NamedCommand InspectCommand();
NamedCommand ExplainCommand();
NamedCommand TokenizeCommand();
NamedCommand CacheCommand();

}  // namespace lathe::cli
