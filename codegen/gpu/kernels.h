// A GPU's kernels: one family of schedules for every API.
#pragma once

#include "codegen/gpu/threads.h"
#include "runtime/devices/gpu_target.h"

namespace lathe::gpu {

// Defines a function for each stage of the kernel and of its twin.
Kernel EmitKernel(kernel::DefineOp define, const GpuTarget& target);

// Why no schedule here takes the op, or nothing.
std::string Obstacle(mlir::Operation* op);

class GpuEmitter final : public KernelEmitter {
 public:
  GpuEmitter(kernel::DefineOp define, std::string name, const GpuTarget& target)
      : KernelEmitter(define, std::move(name)), target_(target) {}

  const GpuTarget& target() const { return target_; }

  void AddStage(const StageShape& shape, Body body) override;
  // A stage whose tasks each take a workgroup.
  void AddGroupStage(const StageShape& shape, int threads, Body body);

 private:
  void Add(const StageShape& shape, int threads, int tasks_per_group, Body body);

  GpuTarget target_;
};

// For one row at a time, bound by memory.
void EmitMatvec(kernel::FusedMatmulOp matmul, GpuEmitter& emitter);
void EmitSplitAttention(kernel::AttentionOp attention, GpuEmitter& emitter);
// For many rows, bound by arithmetic.
void EmitTiledMatmul(kernel::FusedMatmulOp matmul, GpuEmitter& emitter);
void EmitFlashAttention(kernel::AttentionOp attention, GpuEmitter& emitter);

// Plain f32 loops, in which threads share nothing.
void EmitPlainKernel(mlir::Operation* op, GpuEmitter& emitter);

// The bytes per row that a kernel's stages, or its twin's, pass on.
int64_t WorkspaceBytes(kernel::FusedMatmulOp matmul);
int64_t SplitWorkspaceBytes(kernel::AttentionOp attention);

}  // namespace lathe::gpu
