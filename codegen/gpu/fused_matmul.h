// What all of a GPU's schedules for a fused matmul share. A first stage runs the prologue and
// writes each input's records. In the last, a task multiplies a strip of one matrix's columns and
// runs the epilogue.
#pragma once

#include "codegen/gpu/dot.h"
#include "codegen/gpu/sorted_slots.h"
#include "codegen/outputs.h"
#include "codegen/row.h"

namespace lathe::gpu {

// One slot's columns of an output, `width` at a time. Where rope pairs columns half a head apart, a
// strip's second half holds the partners of its first. Quads of columns stay together.
class Strips : public Output {
 public:
  Strips(const Output& output, int width, bool paired = true);

  int width() const { return width_; }
  int64_t count() const { return CeilDiv(columns, width_); }
  // It may lie past the output's end.
  Val Column(Val strip, Val local) const;
  Val Local(Val column) const;

 private:
  int width_;
  int64_t half_head_ = 0;
};

// Whether int8 inputs can serve all of the output's weights.
bool IsQuantized(kernel::FusedMatmulOp matmul, const Output& output);

class FusedMatmul {
 public:
  // Records are padded with zeros to a multiple of this many values.
  static constexpr int kDepth = 64;

  // With `plain`, the arithmetic is f32 and threads share nothing.
  FusedMatmul(kernel::FusedMatmulOp op, GpuEmitter& emitter, bool plain = false);

  // What one task multiplies.
  struct Job {
    const Strips& strips;
    Dot dot;
    Val strip;
    Val group;  // A slot's index in its row, or a matrix once the slots are sorted.
  };

  const Slots& slots() const { return slots_; }
  // If so, every output is.
  bool sparse() const { return records_[0].sparse(); }
  Val Records(const Task& task, const Dot& dot, Slot slot) const;
  Packed Weight(const Task& task, const Output& output, size_t n, Val matrix) const;

  // Adds all the stages. `shape` gives the groups as its units, and the rows and the work of a
  // task. `threads` take each task.
  void Emit(StageShape shape, int threads, llvm::function_ref<Strips(const Output&)> cut,
            llvm::function_ref<void(Task&, const Job&)> multiply);

  // Runs the epilogue on a range of one slot's columns, given the n-th weight's products.
  using Products = llvm::function_ref<Val(size_t n, Val column, int lanes)>;
  void Finish(Task task, const Job& job, Slot slot, Val begin, int count, Products products) const;

 private:
  Dot DotFor(const Output& output) const;
  void AddRowStage(const StageShape& shape, GpuEmitter::TeamBody body);
  void Prepare(Task& task, const Team& team, Row& row, const Dot& dot);

  kernel::FusedMatmulOp op_;
  GpuEmitter& emitter_;
  bool plain_;
  Slots slots_;
  std::vector<Dot> records_;  // One for each arithmetic of the outputs.
};

}  // namespace lathe::gpu
