// The frame in which a CPU kernel's code is written: stages, and the tasks that make them up.
#pragma once

#include <string>
#include <vector>

#include "codegen/conversion.h"
#include "codegen/cpu/instructions.h"
#include "codegen/cpu/target.h"
#include "ir/plan.h"
#include "runtime/program.h"

namespace lathe::cpu {

// What one call of a CpuKernel knows.
struct Task {
  Val unit;
  Val first_row;
  Val end_row;
  Val rows;  // Of the whole launch.
  Val span;
  Val pages;
  Scratch scratch;
  Val arguments;
  llvm::DenseMap<mlir::Value, Val> places{};  // The arguments, by the IR's value for each.
  Val workspace;

  Val Argument(int index, Type type = Pointer) const { return Load(type, arguments + 8 * index); }
  Val RowAddress(mlir::Value rows_value, Val row) const;
  // A row's entry in a tensor of indices, as I64.
  Val Index(mlir::Value indices, Val row) const;
  void ForRows(llvm::function_ref<void(Val row)> body) const { For(first_row, end_row, 1, body); }
};

// Emits the function of one stage, and describes it to the runtime.
Stage EmitStage(const std::string& name, int64_t units, int64_t task_rows,
                llvm::function_ref<void(Task&)> body);

class KernelEmitter {
 public:
  KernelEmitter(kernel::DefineOp define, const Target& target);

  const Target& target() const { return *target_; }
  kernel::ScheduleAttr schedule() const { return schedule_; }
  // `role` tells a kernel's stages apart; it is empty for the main one.
  void AddStage(const std::string& role, int64_t units, int64_t task_rows,
                llvm::function_ref<void(Task&)> body);
  const Kernel& kernel() const { return kernel_; }

 private:
  kernel::DefineOp define_;
  kernel::ScheduleAttr schedule_;
  const Target* target_;
  Kernel kernel_;
};

void EmitMatmul(kernel::FusedMatmulOp matmul, KernelEmitter& emitter);
void EmitAttention(kernel::AttentionOp attention, KernelEmitter& emitter);
// Any op of the graph dialect, as simple f32 loops.
void EmitPlain(mlir::Operation* op, KernelEmitter& emitter);

// The bytes per row of a matmul's prepared input.
int64_t WorkspaceBytes(kernel::FusedMatmulOp matmul, const Target& target);

}  // namespace lathe::cpu
