#include <limits>

#include "runtime/program_io.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Far above any real program's, and low enough that the runtime's arithmetic cannot overflow.
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxBytes = int64_t{1} << 42;
constexpr int64_t kMaxTileRows = 1 << 16;

absl::Status InRange(std::string_view field, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " is ", value, ", outside ", least, " to ", most);
}

absl::Status IsBelow(std::string_view field, int64_t value, int64_t end) {
  return InRange(field, value, 0, end - 1);
}

absl::Status CheckStage(const Program& program, const Stage& stage) {
  RETURN_IF_ERROR(IsBelow("entry", stage.entry, std::ssize(program.code)));
  RETURN_IF_ERROR(InRange("units", stage.units, 1, kMaxCount));
  RETURN_IF_ERROR(InRange("rows_per_task", stage.rows_per_task, 1, kMaxBytes));
  return InRange("scratch_bytes", stage.scratch_bytes, 0, kMaxBytes);
}

absl::Status CheckWeight(const Program& program, const Weight& weight) {
  RETURN_IF_ERROR(InRange("source_bytes", weight.source_bytes, 1, kMaxBytes));
  RETURN_IF_ERROR(InRange("kernel", weight.kernel, -1, std::ssize(program.kernels) - 1));
  if (weight.kernel < 0) {
    return InRange("bytes", weight.bytes, weight.source_bytes, weight.source_bytes);
  }
  const std::vector<Stage>& stages = program.kernels[weight.kernel].stages;
  if (stages.size() != 1 || stages[0].units != 1) {
    return Invalid("its load kernel must have one stage of one unit");
  }
  RETURN_IF_ERROR(InRange("rows", weight.rows, 1, kMaxCount));
  RETURN_IF_ERROR(InRange("bytes", weight.bytes, 1, kMaxBytes));
  RETURN_IF_ERROR(InRange("task_bytes", weight.task_bytes, 1, kMaxBytes));
  const int64_t tasks = CeilDiv(weight.rows, stages[0].rows_per_task);
  return InRange("the number of tasks that fill it", CeilDiv(weight.bytes, weight.task_bytes),
                 tasks, tasks);
}

absl::Status CheckBinding(const Program& program, const Phase& phase, const Binding& binding) {
  switch (binding.kind) {
    case Binding::Kind::kRows:
      return IsBelow("a row offset", binding.value, phase.row_bytes);
    case Binding::Kind::kScores:
      return IsBelow("a score offset", binding.value, phase.score_bytes);
    case Binding::Kind::kWeight:
      return IsBelow("a weight index", binding.value, std::ssize(program.weights));
    case Binding::Kind::kCache:
      return IsBelow("a cache offset", binding.value, program.page_bytes);
    case Binding::Kind::kTokens:
    case Binding::Kind::kPositions:
    case Binding::Kind::kWanted:
    case Binding::Kind::kLogits:
      return absl::OkStatus();
  }
  return Invalid("a binding is of the unknown kind ", static_cast<int>(binding.kind));
}

absl::Status CheckPhase(const Program& program, const Phase& phase) {
  RETURN_IF_ERROR(InRange("row_bytes", phase.row_bytes, 0, kMaxBytes));
  RETURN_IF_ERROR(InRange("score_bytes", phase.score_bytes, 0, kMaxBytes));
  for (const Launch& launch : phase.launches) {
    RETURN_IF_ERROR(IsBelow("a kernel index", launch.kernel, std::ssize(program.kernels)));
    for (const Binding& binding : launch.bindings) {
      RETURN_IF_ERROR(CheckBinding(program, phase, binding));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckParts(const Program& program) {
  RETURN_IF_ERROR(InRange("decode_rows", program.decode_rows, 0, kMaxTileRows));
  RETURN_IF_ERROR(InRange("row_multiple", program.row_multiple, 1, kMaxTileRows));
  RETURN_IF_ERROR(InRange("page_bytes", program.page_bytes, 0, kMaxBytes));
  RETURN_IF_ERROR(InRange("vocabulary", program.vocabulary, 1, kMaxCount));
  RETURN_IF_ERROR(InRange("logits_stride", program.logits_stride, program.vocabulary, kMaxBytes));
  if (program.max_context < 1) return Invalid("max_context is ", program.max_context);
  for (const Kernel& kernel : program.kernels) {
    for (const Stage& stage : kernel.stages) {
      RETURN_IF_ERROR(WithContext(CheckStage(program, stage), "kernel ", kernel.name));
    }
  }
  for (const Weight& weight : program.weights) {
    RETURN_IF_ERROR(WithContext(CheckWeight(program, weight), "weight ", weight.source));
  }
  RETURN_IF_ERROR(WithContext(CheckPhase(program, program.prefill), "prefill"));
  return WithContext(CheckPhase(program, program.decode), "decode");
}

}  // namespace

absl::Status CheckProgram(const Program& program) {
  return WithContext(CheckParts(program), "invalid program");
}

}  // namespace lathe
