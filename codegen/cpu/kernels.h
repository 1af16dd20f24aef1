// A CPU's kernels. Each stage is one function with the signature of CpuKernel.
#pragma once

#include "codegen/cpu/instructions.h"
#include "codegen/cpu/target.h"
#include "codegen/task.h"

namespace lathe::cpu {

Kernel EmitKernel(kernel::DefineOp define, const Target& target);
// The kernel that loads a weight, for any device. See Weight::kernel.
Kernel EmitLoad(const std::string& name, graph::WeightType from, graph::WeightType to);
// A panel's, or a whole matrix's if a stack's matrices end inside a panel.
int64_t LoadTaskRows(graph::WeightType from, graph::WeightType to);

void EmitMatmul(kernel::FusedMatmulOp matmul, const Target& target, KernelEmitter& emitter);
void EmitAttention(kernel::AttentionOp attention, const Target& target, KernelEmitter& emitter);
void EmitDeltaRule(graph::DeltaRuleOp rule, const Target& target, KernelEmitter& emitter);
void EmitAttention(kernel::LatentAttentionOp attention, const Target& target,
                   KernelEmitter& emitter);
void EmitPlainMatmul(graph::MatmulOp matmul, KernelEmitter& emitter);
void EmitEmbed(graph::EmbedOp embed, KernelEmitter& emitter);

// Whether the weights are decoded and the input is not rounded.
bool InF32(kernel::FusedMatmulOp matmul);
// A kernel's buffers must hold a multiple of this many rows.
int64_t RowMultiple(kernel::ScheduleAttr schedule);
// The bytes per row of a matmul's nominees and prepared input.
int64_t WorkspaceBytes(kernel::FusedMatmulOp matmul, const Target& target);
// Attention that is given this workspace splits each row's positions among tasks.
int64_t WorkspaceBytes(kernel::AttentionOp attention, const Target& target);
int64_t WorkspaceBytes(kernel::LatentAttentionOp attention, const Target& target);
int64_t TaskRows(kernel::AttentionOp attention, const Target& target);
int64_t TaskColumns(graph::DeltaRuleOp rule, const Target& target);

}  // namespace lathe::cpu
