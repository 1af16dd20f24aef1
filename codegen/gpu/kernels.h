// A GPU's kernels: one family of schedules for every API.
#pragma once

#include "codegen/gpu/threads.h"
#include "runtime/devices/gpu_target.h"

namespace lathe::gpu {

// Defines a function for each stage of the kernel, of its rivals and of its twin.
Kernel EmitKernel(kernel::DefineOp define, const GpuTarget& target);

// Why no schedule here takes the op, or nothing.
std::string Obstacle(mlir::Operation* op);

// The bytes per row that a kernel's stages, or its twin's, pass on.
int64_t WorkspaceBytes(mlir::Operation* op, bool prefill);

// Floats fill shared memory with this many rows of a matmul's tile.
inline constexpr int kFloatTileRows = 32;

class GpuEmitter final : public KernelEmitter {
 public:
  GpuEmitter(kernel::DefineOp define, std::string name, const GpuTarget& target,
             bool two_pass = false)
      : KernelEmitter(define, std::move(name)), target_(target), two_pass_(two_pass) {}

  const GpuTarget& target() const { return target_; }
  // Whether sparse tensor cores take the digits of a code one after the other.
  bool two_pass() const { return two_pass_; }

  void AddStage(const StageShape& shape, Body body) override;
  // A stage whose tasks each take a workgroup.
  void AddGroupStage(const StageShape& shape, int threads, Body body);
  // The same, with about a thread for every eight of the `shape.work` values.
  using TeamBody = llvm::function_ref<void(Task&, const Team&)>;
  void AddTeamStage(const StageShape& shape, TeamBody body);

 private:
  void Add(const StageShape& shape, int threads, int tasks_per_group, Body body);

  GpuTarget target_;
  bool two_pass_;
};

// For one row at a time, bound by memory.
void EmitMatvec(kernel::FusedMatmulOp matmul, GpuEmitter& emitter);
void EmitSplitAttention(kernel::AttentionOp attention, GpuEmitter& emitter);
// For many rows, bound by arithmetic.
void EmitTiledMatmul(kernel::FusedMatmulOp matmul, GpuEmitter& emitter);
void EmitFlashAttention(kernel::AttentionOp attention, GpuEmitter& emitter);

// For any number of rows.
void EmitDeltaRule(graph::DeltaRuleOp rule, GpuEmitter& emitter);
void EmitGroupHadamard(graph::HadamardOp op, GpuEmitter& emitter);
void EmitLatentAttention(kernel::LatentAttentionOp attention, GpuEmitter& emitter);
void EmitTopPositions(graph::TopPositionsOp op, GpuEmitter& emitter);

// 1 if its sizes allow only the plain form.
int64_t TaskColumns(graph::DeltaRuleOp rule);

// Plain f32 loops, in which threads share nothing.
void EmitPlainKernel(mlir::Operation* op, GpuEmitter& emitter);
void EmitPlainLatentAttention(kernel::LatentAttentionOp attention, GpuEmitter& emitter);

int64_t MatmulWorkspaceBytes(kernel::FusedMatmulOp matmul);
int64_t SplitWorkspaceBytes(kernel::AttentionOp attention);
int64_t SplitWorkspaceBytes(kernel::LatentAttentionOp attention);

}  // namespace lathe::gpu
