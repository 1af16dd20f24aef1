// A launch's slots in the order of their matrices, so that a tile of them meets one matrix. The
// tables lie at the start of the workspace.
#pragma once

#include "codegen/gpu/kernels.h"
#include "codegen/slots.h"

namespace lathe::gpu {

// One of a row's slots.
struct Slot {
  Val row;
  Val index;
};

class SortedSlots {
 public:
  explicit SortedSlots(const Slots& slots) : slots_(slots) {}

  // What the tables take of the workspace, for each row.
  int64_t RowBytes() const;
  void AddSortingStage(GpuEmitter& emitter) const;

  // The places of a matrix's slots.
  struct Places {
    Val begin;
    Val end;
  };
  static Places Of(const Task& task, Val matrix);
  Slot At(const Task& task, Val place) const { return Numbered(Load(I32, Entry(task, place))); }

 private:
  Slot Numbered(Val number) const;
  Val Entry(const Task& task, Val place) const;
  void Sort(Task& task) const;

  Slots slots_;
};

}  // namespace lathe::gpu
