// A launch's slots, sorted by matrix and cut into blocks that each take one matrix.
#pragma once

#include "codegen/cpu/instructions.h"
#include "codegen/slots.h"

namespace lathe::cpu {

// The tables are I32, at the start of the workspace. A slot's number is row * Slots::count + slot.
class Grouping {
 public:
  struct Block {
    Val matrix;
    Val first;  // Its slots have the places from here on.
    Val count;
  };

  // The tables take this much of the workspace, for each row.
  static int64_t RowBytes(const Slots& slots);

  Grouping(const Task& task, const Slots& slots) : task_(task), slots_(slots) {}

  // Fills the tables, in time linear in the slots and the matrices. No block is empty.
  void Sort(int64_t block_rows, Scratch& scratch) const;

  Val blocks() const;
  Block BlockAt(Val index) const;
  Val SlotAt(Val place) const;

 private:
  Val Place(Val place) const;
  Val Entry(Val block) const;

  const Task& task_;
  const Slots& slots_;
};

}  // namespace lathe::cpu
