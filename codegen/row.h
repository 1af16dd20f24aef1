// Emits graph ops that work within a row. Prologues, epilogues and plain kernels all use this.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// The value can be computed in separate ranges of columns that start at multiples of this.
int64_t ColumnGranule(mlir::Value value);

// One row of a value, computed on demand, a vector at a time, with nothing stored on the way.
class Row {
 public:
  Row(const Task& task, Val row) : task_(task), row_(row) {}

  // Says how to get a value that is not among the kernel's arguments.
  using Source = std::function<Val(Val column, int lanes)>;
  void Bind(mlir::Value value, Source source) { bound_[value] = std::move(source); }

  // Takes the passes over the whole row that the value's norms need. At needs them done.
  void Measure(mlir::Value value, const Team& team = {});
  // The widest vector that never straddles a head, or the halves that rope pairs up.
  int Lanes(mlir::Value value) const;
  // It may run into the row's padding.
  Val At(mlir::Value value, Val column, int lanes);

  // Calls `body` for the vectors of a range of columns.
  void ForVectors(mlir::Value value, Val begin, Val end,
                  llvm::function_ref<void(Val column, Val vector)> body);
  // Stores a range of columns in the kernel's `output`, or in the cache that `value` appends to.
  // For an argmax, it nominates one of them.
  void Write(mlir::Value value, mlir::Value output, Val begin, Val end);

 private:
  Val Rope(graph::RopeOp rope, Val column, int lanes);
  void MeasureNorm(graph::RmsNormOp norm, const Team& team);

  const Task& task_;
  Val row_;
  llvm::DenseMap<mlir::Value, Source> bound_;
  llvm::DenseMap<mlir::Value, Val> norm_factors_;
};

// The vector at `column`, with zero in the lanes from `width` on.
Val ZeroPadding(Val vector, Val column, int64_t width);

}  // namespace lathe::emit
