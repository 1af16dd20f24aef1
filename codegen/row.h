// Emits graph ops that work within a row. Prologues, epilogues and plain kernels all use this.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// The value can be computed in separate ranges of columns that start at multiples of this.
int64_t ColumnGranule(mlir::Value value);
// The runs of columns in which all of the value's grouped norms stay in one group, or 0 for none.
int64_t GroupRun(mlir::Value value);
// Whether any of its columns needs a sum over a whole row.
bool NeedsWholeRow(mlir::Value value);

// One row of a value, computed on demand, a vector at a time, with nothing stored on the way. Where
// a team shares the work, all its members must make the same calls.
class Row {
 public:
  Row(const Task& task, Val row) : task_(task), row_(row) {}

  // Says how to get a value that is not among the kernel's arguments.
  using Source = std::function<Val(Val column, int lanes)>;
  void Bind(mlir::Value value, Source source) { bound_[value] = std::move(source); }

  // Takes the passes over the whole row that the value's norms need. At needs them done.
  void Measure(mlir::Value value, const Team& team = {});
  // Likewise for its grouped norms, while `body` stays in the `count` columns from `first`, a
  // multiple of that. Without this, At sums up a group again for each of its vectors.
  void Within(mlir::Value value, Val first, int64_t count, llvm::function_ref<void()> body,
              const Team& team = {});
  // The widest vector that never straddles a head, a group, or the halves that rope pairs up.
  int Lanes(mlir::Value value) const;
  // `column` is a multiple of `lanes`. The vector may run into the row's padding.
  Val At(mlir::Value value, Val column, int lanes);

  // Calls `body` for the vectors of a range of columns.
  void ForVectors(mlir::Value value, Val begin, Val end,
                  llvm::function_ref<void(Val column, Val vector)> body, const Team& team = {});
  // Stores a range of columns in the kernel's `output`, or in the cache that `value` appends to.
  // For an argmax, it nominates one of them. That and an int8 cache take a team of one.
  void Write(mlir::Value value, mlir::Value output, Val begin, Val end, const Team& team = {});
  // Stores what the matmul's prologue keeps for later kernels.
  void Keep(kernel::FusedMatmulOp matmul, const Team& team = {});

 private:
  // At, for other columns than those that are being made, though in the same aligned `run` of them.
  Val Elsewhere(mlir::Value value, Val column, int lanes, int64_t run = 0);
  // A norm's factor, or the mean that a center takes away, for the group that holds `column`.
  Val Statistic(mlir::Operation* op, Val column, const Team& team);
  Val Operand(mlir::Operation* op, int index, Val column, int lanes);
  Val Rope(graph::RopeOp rope, Val column, int lanes);
  Val Concat(graph::ConcatOp concat, Val column, int lanes);
  Val Filter(graph::FilterOp filter, Val column, int lanes);
  Val SlotEntry(mlir::Operation* op, Val column, int lanes);

  const Task& task_;
  Val row_;
  llvm::DenseMap<mlir::Value, Source> bound_;
  llvm::DenseMap<mlir::Operation*, Val> statistics_;
};

// The vector at `column`, with zero in the lanes from `width` on.
Val ZeroPadding(Val vector, Val column, int64_t width);

}  // namespace lathe::emit
