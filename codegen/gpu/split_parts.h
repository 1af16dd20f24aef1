// The workspace of attention that is split over positions. For each head, every split leaves a part
// of the softmax there: its output, then its maximum and its sum.
#pragma once

#include "codegen/gpu/heads.h"

namespace lathe::gpu {

class SplitParts {
 public:
  // `size` is that of a head's output.
  SplitParts(int64_t heads, int64_t splits, int64_t size)
      : heads_(heads), splits_(splits), size_(size) {}

  int64_t RowBytes() const { return heads_ * splits_ * PartBytes(); }

  // Of a part of the task's row, which is also that of its output.
  Val Address(const Task& task, Val head, Val split) const {
    return task.workspace + task.first_row * RowBytes() + (head * splits_ + split) * PartBytes();
  }

  void StoreStatistics(Val part, Val maximum, Val sum) const {
    Store(part + 4 * size_, Concatenate(Vals{maximum, sum}));
  }

  // In the stage that joins the parts, a thread takes a quad of one head's output.
  StageShape FoldShape() const { return {"fold", heads_ * quads()}; }
  Val FoldedHead(const Task& task) const { return task.unit / quads(); }

  // Merges the part split(i) into `state` for each i of a range, and stores the quad in `result`.
  void FoldInto(const Task& task, mlir::Value result, Vals state, Val begin, Val end,
                llvm::function_ref<Val(Val i)> split) const {
    For(begin, end, 1, state, [&](Val i) {
      const Val part = Address(task, FoldedHead(task), split(i));
      const Val statistics = Load(F32[2], part + 4 * size_);
      Merge(state, Load(F32[kQuad], part + task.unit % quads() * 16), Lane(statistics, 0),
            Lane(statistics, 1));
    });
    Store(task.RowAddress(result, task.first_row) + task.unit * 16, state[0] / state[2]);
  }

 private:
  int64_t quads() const { return size_ / kQuad; }
  int64_t PartBytes() const { return 4 * (size_ + kQuad); }

  int64_t heads_;
  int64_t splits_;
  int64_t size_;
};

}  // namespace lathe::gpu
