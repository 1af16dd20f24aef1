// Computes one chunk: picks the phase, binds its launches to memory and runs them in order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/chunk.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/engine.h"
#include "runtime/memory.h"
#include "runtime/program.h"
#include "runtime/weights.h"

namespace lathe {

class Executor {
 public:
  Executor(const Program& program, CpuDevice device, LoadedWeights weights, MemoryBudget& budget);

  // Writes the rows' keys and values, and gives the sink the logits of the wanted ones.
  absl::Status Run(const Chunk& chunk, const LogitsSink& sink);

 private:
  // `logit_rows` are the rows whose logits the phase computes.
  absl::Status RunPhase(const Phase& phase, const Chunk& chunk,
                        std::span<const int32_t> logit_rows);
  const void* Resolve(const Binding& binding, const Chunk& chunk, int64_t capacity,
                      const int32_t* logit_rows) const;

  const Program& program_;
  CpuDevice device_;
  LoadedWeights weights_;
  MemoryBudget& budget_;
  Arena rows_;
  Arena scores_;
  Arena logits_;
  std::vector<int32_t> every_row_;  // 0, 1, 2, ... as far as decode goes.
  std::vector<void*> arguments_;
};

}  // namespace lathe
