// How a matmul's rows meet a stack of matrices, for any device. A plain matrix is a stack of one,
// and its rows have one slot.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// A whole number as I64. Whatever the F32 holds, the result is from 0 to `limit` - 1.
Val ToId(Val number, int64_t limit);

// Every read of a stack finds its matrix here: in the table, if it is streamed.
Val MatrixAddress(graph::WeightType type, Val weight, Val matrix);

struct Slots {
  // Of a graph.matmul or a kernel.matmul.
  explicit Slots(mlir::Operation* matmul);

  Val Matrix(const Task& task, Val row, Val slot) const;
  // Runs the body, unless the stacks are streamed and this wave lacks the matrix,
  void IfPresent(const Task& task, Val matrix, llvm::function_ref<void()> body) const;
  // or those of all the slots that read this one of the row's inputs.
  void IfRead(const Task& task, Val row, Val input, llvm::function_ref<void()> body) const;
  // 1 or 0, as I64.
  Val Present(const Task& task, Val matrix) const;
  // How many inputs a row holds side by side.
  int64_t inputs() const { return split ? count : 1; }
  // Where a slot's input starts, in the input's row.
  Val InputColumn(Val slot) const { return slot * (split ? width : 0); }

  mlir::Value ids;    // Null if slot s takes matrix s.
  mlir::Value table;  // One of the weights if they are streamed, or else null.
  int64_t matrices;   // In each weight.
  int64_t count;      // In each row.
  int64_t width;      // Of one slot's input.
  bool split;         // Whether each slot has an input of its own.
};

}  // namespace lathe::emit
