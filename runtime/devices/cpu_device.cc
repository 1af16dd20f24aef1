#include "runtime/devices/cpu_device.h"

#include <algorithm>

#include "runtime/memory.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

int64_t CpuDevice::ScratchBytes(const Program& program) {
  int64_t most = 0;
  for (const Kernel& kernel : program.kernels) {
    for (const Stage& stage : kernel.stages) most = std::max(most, stage.scratch_bytes);
  }
  return RoundUp(most, kAlignment) + kSlackBytes;
}

absl::StatusOr<CpuDevice> CpuDevice::Create(const Program& program, int threads) {
  CpuDevice device;
  device.scratch_stride_ = ScratchBytes(program);
  absl::StatusOr<Mapping> scratch = Mapping::ForData(device.scratch_stride_ * threads);
  RETURN_IF_ERROR(WithContext(scratch.status(), "no scratch memory for ", threads, " threads"));
  device.scratch_ = *std::move(scratch);
  ASSIGN_OR_RETURN(device.code_, Mapping::ForCode(program.code));
  ASSIGN_OR_RETURN(device.pool_, ThreadPool::Create(threads));
  return device;
}

void CpuDevice::Run(const Kernel& kernel, const KernelCall& call) {
  for (const Stage& stage : kernel.stages) {
    RunTasks(stage, 0, stage.units * CeilDiv(call.rows, stage.rows_per_task), call);
  }
}

void CpuDevice::RunTasks(const Stage& stage, int64_t first, int64_t count, const KernelCall& call) {
  const auto entry = reinterpret_cast<CpuKernel>(code_.data() + stage.entry);
  // Captured by value, so that a worker finds everything in one cache line.
  pool_->Run(count, [entry, first, call, scratch = scratch_.data(), stride = scratch_stride_](
                        int64_t task, int thread) {
    entry(call.arguments, first + task, scratch + thread * stride, call.rows, call.span,
          call.pages);
  });
}

}  // namespace lathe
