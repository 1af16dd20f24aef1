#include <algorithm>
#include <limits>

#include "runtime/chunk.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/engine.h"
#include "runtime/phase.h"
#include "runtime/pools.h"
#include "runtime/program_io.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Kernels take positions as int32.
constexpr int64_t kMaxPositions = std::numeric_limits<int32_t>::max();

absl::Status CheckOptions(const Program& program, const RunOptions& options) {
  if (options.context < 0) return Invalid("-c is ", options.context, "; it must be positive");
  if (options.chunk < 0) return Invalid("--chunk is ", options.chunk, "; it must be positive");
  if (options.context > program.max_context) {
    return Invalid("a context of ", options.context, " tokens is more than the ",
                   program.max_context, " that the model was trained for; pass -c ",
                   program.max_context, " or less");
  }
  return absl::OkStatus();
}

std::string ChunkReason(const Program& program, const RunOptions& options,
                        const ChunkLimits& limits) {
  if (options.chunk > 0) return "as asked";
  std::string why = "enough rows to reuse each weight, with activations that stay small";
  if (program.prefill.score_bytes == 0) return why;
  return Cat(why, "; fewer where attention scores would pass ", limits.score_bytes >> 20, " MiB");
}

// The size of a device's arenas once one sequence has filled the context.
int64_t ArenaBytes(const Program& program, const ChunkLimits& limits, int64_t context,
                   int64_t device) {
  const int64_t span = RoundUp(context, kPagePositions);
  int64_t row_bytes = 0;
  int64_t score_bytes = 0;
  int64_t result_bytes = 0;
  for (const Phase* phase : PhasesOf(program)) {
    const bool prefill = phase == &program.prefill;
    const int64_t rows = std::min({limits.rows, context, prefill ? context : program.decode_rows});
    const ChunkBuffers buffers(program, *phase, rows, span, prefill ? 1 : rows);
    const PhaseDevices devices(program, *phase);
    if (device == 0 || device == devices.results) {
      result_bytes = std::max(result_bytes, buffers.result_bytes);
    }
    if (!devices.used[device]) continue;
    row_bytes = std::max(row_bytes, buffers.row_bytes);
    score_bytes = std::max(score_bytes, prefill ? std::min(buffers.score_bytes, limits.score_bytes)
                                                : buffers.score_bytes);
  }
  return row_bytes + score_bytes + result_bytes;
}

Footprint::Memory CacheMemory(const Program& program, const Footprint& plan, int64_t device) {
  const int64_t window = RingWindow(program);
  const auto bytes = [&](Pool pool, int64_t pages) {
    return CappedProduct(pages, PageBytes(program, pool, device));
  };
  const auto most = [&](Pool pool) {
    return bytes(pool, MostPages(pool, window, plan.context, plan.chunk));
  };
  return {.kv_bytes = most(Pool::kPages) + most(Pool::kRing) + most(Pool::kState),
          .ring_bytes = most(Pool::kRing),
          .state_bytes = most(Pool::kState),
          .snapshot_bytes =
              bytes(Pool::kRing, TouchedPages(window, plan.context)) + bytes(Pool::kState, 1)};
}

int64_t ThreadScratchBytes(const Program& program) {
  int64_t most = 0;
  for (const Kernel& kernel : program.kernels) {
    if (kernel.device > 0) continue;
    for (const Stage& stage : kernel.stages) most = std::max(most, CpuDevice::ScratchBytes(stage));
  }
  return most;
}

}  // namespace

Footprint::Memory Footprint::Total() const {
  Memory total;
  for (const Memory& device : devices) {
    total.weight_bytes += device.weight_bytes;
    total.kv_bytes += device.kv_bytes;
    total.scratch_bytes += device.scratch_bytes;
    total.ring_bytes += device.ring_bytes;
    total.state_bytes += device.state_bytes;
    total.snapshot_bytes += device.snapshot_bytes;
  }
  return total;
}

absl::StatusOr<Footprint> PlanFootprint(const Program& program, const RunOptions& options) {
  RETURN_IF_ERROR(CheckProgram(program));
  RETURN_IF_ERROR(CheckOptions(program, options));
  ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(options.threads));
  const ChunkLimits limits(program, options);

  Footprint plan;
  plan.threads = threads.count;
  plan.context =
      std::min(options.context > 0 ? options.context : program.max_context, kMaxPositions);
  plan.chunk = limits.rows;
  for (int64_t device = 0; device <= std::ssize(program.gpus); ++device) {
    plan.devices.push_back(CacheMemory(program, plan, device));
    plan.devices.back().scratch_bytes = ArenaBytes(program, limits, plan.context, device);
  }
  for (const Weight& weight : program.weights) {
    plan.devices[weight.device].weight_bytes += weight.bytes;
  }
  plan.devices[0].scratch_bytes += plan.threads * ThreadScratchBytes(program);
  plan.decisions = {
      threads.decision,
      {"context", Cat(plan.context),
       options.context > 0 ? "as asked"
                           : "the model's own; the KV cache takes memory only as it fills"},
      {"chunk", Cat(plan.chunk), ChunkReason(program, options, limits)},
  };
  return plan;
}

}  // namespace lathe
