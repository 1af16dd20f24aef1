// What every device shares of the ops that carry a state from row to row.
#pragma once

#include "codegen/cache.h"

namespace lathe::emit {

// Memory bounds the convolution, so this one form serves everywhere. Its taps are packed f32.
void EmitConvolve(graph::ConvolveOp op, KernelEmitter& emitter);
void EmitPlainDeltaRule(graph::DeltaRuleOp op, KernelEmitter& emitter);

// The part of the delta rule that starts at one column of the result. No column needs another's.
class DeltaColumns {
 public:
  DeltaColumns(const Task& task, graph::DeltaRuleOp op, Val column);

  // A head's state lies in panels of so many columns, each laid out as [key][column].
  static int PanelColumns(graph::DeltaRuleOp op);

  // Calls `body` with all rows of each sequence that starts among the task's, and with the
  // addresses of the first column's state before and after them.
  void ForWholeSequences(llvm::function_ref<void(const Run&, Val before, Val after)> body) const;

  // Addresses.
  Val Query(Val row) const { return Input(row, key_head_ * key_size_); }
  Val Key(Val row) const { return Query(row) + 4 * keys_width_; }
  Val Values(Val row) const { return Input(row, column_ + 2 * keys_width_); }
  Val Results(Val row) const { return task_.RowAddress(op_.getResult(), row) + column_ * 4; }

  Val Decay(Val row) const { return OfHead(op_.getDecay(), row); }
  Val Strength(Val row) const { return OfHead(op_.getStrength(), row); }
  // What normalises a key or a query, from the sum of its squares.
  Val KeyFactor(Val squares) const;
  Val QueryFactor(Val squares) const;

 private:
  Val Input(Val row, Val column) const {
    return task_.RowAddress(op_.getInput(), row) + column * 4;
  }
  Val OfHead(mlir::Value rows, Val row) const;

  const Task& task_;
  mutable graph::DeltaRuleOp op_;
  int64_t key_size_;
  int64_t keys_width_;
  Val column_;
  Val head_;
  Val key_head_;
};

// A row's whole effect on the state. With the key as it is stored, `change` includes its factor.
inline Val Updated(Val state, Val decay, Val key, Val change) {
  return Fma(key, change, state * decay);
}

// For a thread that keeps part of a column of state in registers, as one vector.
Val LoadSpaced(Val address, int64_t count, int64_t stride);
void StoreSpaced(Val address, Val vector, int64_t stride);
// The address need be aligned only as a multiple of `count` values is.
Val LoadFloats(Val address, int64_t count);
Val InnerProduct(Val a, Val b);

}  // namespace lathe::emit
