// A workgroup selects one row's positions for sparse attention.
#include "codegen/gpu/kernels.h"
#include "codegen/sparse_attention.h"

namespace lathe::gpu {

void EmitTopPositions(graph::TopPositionsOp op, GpuEmitter& emitter) {
  constexpr int kMembers = 256;
  emitter.AddGroupStage({.work_per_position = 256}, kMembers, [&](Task& task) {
    TopPositions(task, op, task.first_row, Workgroup(kMembers, task.scratch), [&](Val x) {
      const Val all = task.scratch.Take(4 * kMembers);
      SharedStore(all + Thread() * 4, x);
      Barrier();
      Vals sum = {Val(0).As(I32)};
      For(0, Thread(), 1, sum, [&](Val i) { sum[0] = sum[0] + SharedLoad(I32, all + i * 4); });
      return sum[0];
    });
  });
}

}  // namespace lathe::gpu
