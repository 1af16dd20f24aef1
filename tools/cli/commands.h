// The commands, each in the file of its name.
#pragma once

#include "api/loading/int6_report.h"
#include "tools/cli/command.h"
#include "tools/cli/model_command.h"

namespace lathe::cli {

// These need only the runtime.
NamedCommand RunCommand(ModelOpener opener);
NamedCommand ChatCommand(ModelOpener opener);
NamedCommand ServeCommand(ModelOpener opener);
NamedCommand BenchCommand(ModelOpener opener);
NamedCommand LogitsCommand(ModelOpener opener);
NamedCommand EvalCommand(ModelOpener opener);
// Without these, which take the compiler, it has no --check.
struct DeviceChecks {
  absl::StatusOr<std::vector<Decision>> (*kernels)(const DeviceInfo&) = nullptr;
  absl::StatusOr<Int6Measurement> (*int6)(const DeviceInfo&) = nullptr;
};
NamedCommand DevicesCommand(DeviceChecks checks = {});

// These are in compiler/.
NamedCommand CompileCommand();
NamedCommand QuantizeCommand();
NamedCommand InspectCommand();
NamedCommand ExplainCommand();
NamedCommand TokenizeCommand();
NamedCommand CacheCommand();

}  // namespace lathe::cli
