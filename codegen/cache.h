// Addresses in the caches: pages of keys and values, and recurrent state.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// In a page, a head's keys are [dimension][slot] and its values [slot][dimension]. So both products
// of attention run along vectors, and neither needs a sum across lanes. An int8 head ends in an f32
// scale for each slot.
class CacheView {
 public:
  CacheView(const Task& task, mlir::Value cache);

  int bits() const { return element_.bits; }
  bool f16() const { return element_ == I16; }
  bool quantized() const { return element_ == I8; }
  int64_t head_bytes() const { return plan::PageBytes(type_) / type_.getHeads(); }

  // The first position that is kept for a row at `position`.
  Val Oldest(Val position) const;

  // The part of one head in the row's page of that number, which is below span / kPagePositions.
  // A page that lies wholly behind the window of the sequence's first row may hold anything.
  Val Head(Val row, Val page, Val head) const;
  Val Address(Val head, Val slot, Val dimension) const;
  // The address of what a slot's int8 codes are multiplied by.
  Val Scale(Val head, Val slot) const;

  // Neighbours in memory, as F32: slots of keys, or dimensions of values. Codes are not scaled.
  Val Read(Val address, int lanes) const;
  // Stores neighbouring columns of one head.
  void Write(Val row, Val position, Val column, Val values) const;
  // Rounds the head that starts at `column` to int8, and stores it with its scale.
  void Quantize(Val row, Val position, Val column, int lanes,
                llvm::function_ref<Val(Val column)> values) const;

 private:
  graph::CacheType type_;
  Type element_;
  Val pages_;
  Val first_entry_;  // Of its pages in a table.
  Val offset_;
};

// A step reads one block of a sequence's state and writes another, so rows never race. All of the
// second must be written. Both hold heads * head size floats, aligned to 64 bytes and laid out as
// the op likes.
class StateView {
 public:
  StateView(const Task& task, mlir::Value state) : task_(task), offset_(task.places.at(state)) {}

  // As it was before the launch's first row of that row's sequence: zeros for a new one.
  Val Before(Val row) const;
  // As it is to be after the last.
  Val After(Val row) const;

 private:
  const Task& task_;
  Val offset_;
};

// Rows of one sequence. In a launch they are always neighbours, at consecutive positions.
struct Run {
  Val first;
  Val end;

  Val count() const { return end - first; }
};

// All of the launch's rows of that row's sequence, whichever tasks they fall to.
Run SequenceOf(const Task& task, Val row);

// One past the last position that a row sees: its own, or with `ahead` that of its sequence's last.
Val VisibleEnd(const Task& task, Val row, Val position, bool ahead);

// The task's own rows, sequence by sequence. `number` counts them from 0.
void ForSequences(const Task& task, llvm::function_ref<void(const Run& run, Val number)> body);

}  // namespace lathe::emit
