// What all of a GPU's schedules for a fused matmul share. A first stage runs the prologue and
// writes each row's records. In the second, a task multiplies a strip of columns and runs the
// epilogue.
#pragma once

#include "codegen/gpu/dot.h"
#include "codegen/gpu/kernels.h"
#include "codegen/outputs.h"

namespace lathe::gpu {

// An output's columns, `width` at a time. Where rope pairs columns half a head apart, a strip's
// second half holds the partners of its first. Quads of columns stay together.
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

class FusedMatmul {
 public:
  // Records are padded with zeros to a multiple of this many values.
  static constexpr int kDepth = 64;

  // With `plain`, the arithmetic is f32 and threads share nothing.
  FusedMatmul(kernel::FusedMatmulOp op, GpuEmitter& emitter, bool plain = false);

  const Dot& dot() const { return dot_; }
  int64_t width() const { return width_; }
  Val Records(const Task& task, Val row) const;
  Packed Weight(const Task& task, const Output& output, size_t n) const;

  // Adds all the stages. `shape` gives the rows and the work of a task. `threads` take each task.
  using Multiply = llvm::function_ref<void(Task&, const Strips&, Val strip)>;
  void Emit(StageShape shape, int threads, llvm::function_ref<Strips(const Output&)> cut,
            Multiply multiply);

  // Runs the epilogue on a range of one row's columns, given the n-th weight's products.
  using Products = llvm::function_ref<Val(size_t n, Val column, int lanes)>;
  void Finish(const Task& task, const Output& output, Val row, Val begin, int count,
              Products products) const;

 private:
  void AddRowStage(const StageShape& shape, llvm::function_ref<void(Task&, const Team&)> body);
  void Prepare(const Task& task, const Team& team);
  int RecordBytes() const {
    return 4 * dot_.RecordWords(static_cast<int>(RoundUp(width_, kDepth)));
  }

  kernel::FusedMatmulOp op_;
  GpuEmitter& emitter_;
  bool plain_;
  int64_t width_;
  Dot dot_;
};

}  // namespace lathe::gpu
