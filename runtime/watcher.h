// A way into each launch of a step, for tools that read or change what it computes.
#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace lathe {

struct Chunk;
struct Launch;
struct Program;
class Device;
class Workspace;

struct WatchedLaunch {
  const Program& program;
  const Launch& launch;
  const Chunk& chunk;  // The launch's own rows.
  const Workspace& workspace;
  Device& device;
};

// Calls `run` once, which returns when the launch is done.
using LaunchWatcher =
    std::function<absl::Status(const WatchedLaunch&, absl::FunctionRef<absl::Status()> run)>;

}  // namespace lathe
