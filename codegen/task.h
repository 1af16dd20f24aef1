// The frame in which a kernel's code is written, for any device: stages, and the tasks that make
// them up.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/scratch.h"
#include "ir/plan.h"
#include "runtime/program.h"

namespace lathe::emit {

// Rows are padded to this many values.
inline constexpr int kRowLanes = 16;

// The threads that share a task. By default, one.
struct Team {
  using Combine = Val (*)(Val, Val);
  Val member = 0;
  int64_t size = 1;
  // Gives every member the combination of all their scalars.
  std::function<Val(Val, Combine)> fold = [](Val x, Combine) { return x; };
};

// What the code of one task knows.
struct Task {
  Val unit;
  Val first_row;
  Val end_row;
  Val rows;  // Of the whole launch.
  Val span;
  Val pages;
  Scratch scratch;        // A CPU thread's memory, or offsets in a workgroup's shared memory.
  int lanes = kRowLanes;  // The widest vector in which to compute a row.
  llvm::DenseMap<mlir::Value, Val> places{};  // The bindings, by the IR's value for each.
  Val workspace;

  Val RowAddress(mlir::Value rows_value, Val row) const;
  // Where a head's scores start: one for each position of the span.
  Val ScoresAddress(mlir::Value scores, Val row, Val head = 0) const;
  // A row's entry in a tensor of indices, as I64.
  Val Index(mlir::Value indices, Val row) const;
  void ForRows(llvm::function_ref<void(Val row)> body) const { For(first_row, end_row, 1, body); }
};

struct StageShape {
  std::string role;  // Tells a kernel's stages apart; it is empty for the main one.
  int64_t units = 1;
  int64_t task_rows = 1;
  // About how many multiply-adds a task does, and how many more for each position of the span.
  int64_t work = 1024;
  int64_t work_per_position = 0;
};

class KernelEmitter {
 public:
  using Body = llvm::function_ref<void(Task&)>;

  KernelEmitter(kernel::DefineOp define, std::string name);
  virtual ~KernelEmitter() = default;

  kernel::DefineOp define() const { return define_; }
  kernel::ScheduleAttr schedule() const { return define().getScheduleAttr(); }
  const std::vector<Stage>& stages() const { return stages_; }

  // A stage whose tasks each take one thread.
  virtual void AddStage(const StageShape& shape, Body body) = 0;

 protected:
  Stage& NewStage(const StageShape& shape);
  std::vector<Type> BindingTypes() const;
  void Bind(Task& task, std::span<const Val> bindings) const;

 private:
  kernel::DefineOp define_;
  std::string name_;
  llvm::SmallVector<mlir::Value> bound_;
  std::vector<Stage> stages_;
};

}  // namespace lathe::emit
