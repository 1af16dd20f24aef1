#include "codegen/hadamard.h"

#include "codegen/gpu/kernels.h"

namespace lathe::gpu {

// A workgroup takes one block, and keeps it in shared memory between passes.
void EmitGroupHadamard(graph::HadamardOp op, GpuEmitter& emitter) {
  const int64_t block = op.getBlockAttr().getInt();
  const int threads = std::max(32, static_cast<int>(block) / (kQuad * kButterflyVectors));
  const StageShape shape = {.units = graph::Width(op.getInput()) / block, .work = 16 * block};
  emitter.AddGroupStage(shape, threads, [&](Task& task) {
    Butterflies(task, op, task.first_row, task.scratch.Take(4 * block), {Thread(), threads},
                {SharedLoad, SharedStore, Barrier});
  });
}

}  // namespace lathe::gpu
