// The Walsh-Hadamard transform, for any device.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// By its matrix.
void EmitPlainHadamard(graph::HadamardOp op, KernelEmitter& emitter);
// By butterflies, with a thread for each block.
void EmitHadamard(graph::HadamardOp op, KernelEmitter& emitter);

// Where a team keeps a block between passes. By default, at addresses that only one thread uses.
struct Exchange {
  Val (*load)(Type, Val) = Load;
  void (*store)(Val, Val) = Store;
  void (*wait)() = [] {};
};

// The vectors that a thread holds at once, so a pass does three levels of butterflies.
inline constexpr int kButterflyVectors = 8;

// By butterflies, on the block of the row that the task's unit numbers. `buffer` has room for it.
void Butterflies(const Task& task, graph::HadamardOp op, Val row, Val buffer, const Team& team = {},
                 const Exchange& exchange = {});

}  // namespace lathe::emit
