// Sparse attention, for any device: how positions are rated, selected and listed.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// The positions that a row attends to, as a list: all up to its own, or those of a selection.
class Attended {
 public:
  Attended(const Task& task, Val row, mlir::Value positions, mlir::Value selection);

  Val count() const { return width_ == 0 ? end_ : Min(end_, width_); }
  // Past the count it repeats the last. Whatever the selection holds, the row can see the result.
  Val Position(Val entry) const;
  // `x`, or NaN if the selection came from scores that were not finite.
  Val Checked(Val x) const;

 private:
  Val end_;
  int64_t width_;  // Of the selection, or 0.
  Val selection_;
};

// The sizes in which a device computes the indexer's scores. They change no result.
struct IndexerTile {
  int lanes = 1;    // Positions in a vector.
  int vectors = 1;  // The sums of so many vectors,
  int heads = 1;    // for at most so many heads, stay in registers.
  int depth = 1;    // The dimensions of a query that are loaded at once, at most.
};

// The schedule's task_columns is the number of tasks that take turns at a row's positions.
void EmitIndexer(kernel::IndexerOp op, IndexerTile tile, KernelEmitter& emitter);

// `before` gives each member of the team the sum of the values of those before it.
void TopPositions(const Task& task, graph::TopPositionsOp op, Val row, const Team& team,
                  llvm::function_ref<Val(Val)> before);

// The plain kernel of an op of ir/latent.td.
void EmitPlainSparse(mlir::Operation* op, KernelEmitter& emitter);

}  // namespace lathe::emit
