// Emits graph ops that work within a row. Prologues, epilogues and plain kernels all use this.
#pragma once

#include "codegen/cpu/task.h"

namespace lathe::cpu {

// The ops, within the kernel, that a value is computed from; itself first.
llvm::SmallVector<mlir::Value> Ancestry(mlir::Value value);

// The value can be computed in separate ranges of columns that start at multiples of this.
int64_t ColumnGranule(mlir::Value value);

// One row of a value, computed on demand, a vector at a time, with nothing stored on the way.
class Row {
 public:
  Row(const Task& task, Val row) : task_(task), row_(row) {}

  // Says where column 0 of a value lies that is not in the kernel's arguments.
  void Bind(mlir::Value value, Val address) { bound_[value] = address; }

  // Calls `body` for the vectors of a range of columns. The last may run into the row's padding.
  void ForVectors(mlir::Value value, Val begin, Val end,
                  llvm::function_ref<void(Val column, Val vector)> body);
  // Stores a range of columns in the kernel's `output`, or in the cache that `value` appends to.
  void Write(mlir::Value value, mlir::Value output, Val begin, Val end);

 private:
  Val At(mlir::Value value, Val column, int lanes);
  Val Rope(graph::RopeOp rope, Val column, int lanes);
  void MeasureNorm(graph::RmsNormOp norm);

  const Task& task_;
  Val row_;
  llvm::DenseMap<mlir::Value, Val> bound_;
  llvm::DenseMap<mlir::Value, Val> norm_factors_;
};

// Rows are padded to this many values.
inline constexpr int kRowLanes = 16;

// The vector at `column`, with zero in the lanes from `width` on.
Val ZeroPadding(Val vector, Val column, int64_t width);

}  // namespace lathe::cpu
