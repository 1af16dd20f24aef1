// Holds generated code to the memory that docs/runtime.md grants it.
//
// In an engine, buffers lie side by side in arenas and slabs, where an overrun only damages a
// neighbour. So each launch runs a second time, with every buffer in a Fence of its own and poison
// wherever it may find anything. It must touch nothing else, and give the same bits.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "runtime/devices/os.h"
#include "runtime/program.h"
#include "runtime/watcher.h"

namespace lathe {

class Guard {
 public:
  explicit Guard(const Program& program);

  // A LaunchWatcher. A GPU's Load must be cheap for a stage that it has met.
  absl::Status Watch(const WatchedLaunch& at, absl::FunctionRef<absl::Status()> run);
  // Runs the kernels that pack the weights.
  absl::Status CheckLoads();

  int64_t launches() const { return launches_; }

  // Plants an overrun: the buffers whose names start so are shorter than their kernels take them
  // to be.
  void Shorten(std::string kind) { shortened_ = std::move(kind); }

  class Repeat;

 private:
  const Program& program_;
  Mapping code_;
  std::string shortened_;
  int64_t launches_ = 0;
};

}  // namespace lathe
