#include <algorithm>
#include <limits>

#include "runtime/chunk.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/engine.h"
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

// The arenas' size once one sequence has filled the context.
int64_t ArenaBytes(const Program& program, const ChunkLimits& limits, int64_t context) {
  const int64_t span = RoundUp(context, kPagePositions);
  const int64_t rows = std::min(limits.rows, context);
  const int64_t few = std::min(rows, program.decode_rows);
  const ChunkBuffers prefill(program, program.prefill, rows, span, 1);
  const ChunkBuffers decode(program, program.decode, few, span, few);
  return std::max(prefill.row_bytes, decode.row_bytes) +
         std::max(std::min(prefill.score_bytes, limits.score_bytes), decode.score_bytes) +
         std::max(prefill.logit_bytes, decode.logit_bytes);
}

}  // namespace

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
  for (const Weight& weight : program.weights) plan.weight_bytes += weight.bytes;
  plan.kv_bytes = CappedProduct(CeilDiv(plan.context, kPagePositions), program.page_bytes);
  plan.scratch_bytes =
      ArenaBytes(program, limits, plan.context) + plan.threads * CpuDevice::ScratchBytes(program);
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
