#include "codegen/slots.h"

#include "codegen/layout.h"

namespace lathe::emit {

Val ToId(Val number, int64_t limit) {
  return Convert(Convert(Min(Max(number, 0), limit - 1), I32), I64);
}

Val MatrixAddress(graph::WeightType type, Val weight, Val matrix) {
  if (type.getMatrices() == 1) return weight;
  if (type.getStreamed()) return Load(Pointer, weight + matrix * 8);
  return weight + matrix * Layout::Of(type).Bytes(type.getRows(), type.getWidth());
}

Slots::Slots(mlir::Operation* matmul) {
  const auto read = [&](auto op, mlir::Value input) {
    const auto type = mlir::cast<graph::WeightType>(op.getWeights().front().getType());
    ids = op.getIds();
    if (type.getStreamed()) table = op.getWeights().front();
    matrices = type.getMatrices();
    count = ids ? graph::Width(ids) : matrices;
    width = type.getWidth();
    split = graph::Width(input) != width;
  };
  if (auto fused = mlir::dyn_cast<kernel::FusedMatmulOp>(matmul)) {
    read(fused, fused.input());
  } else {
    auto plain = mlir::cast<graph::MatmulOp>(matmul);
    read(plain, plain.getInput());
  }
}

Val Slots::Matrix(const Task& task, Val row, Val slot) const {
  return ids ? ToId(Load(F32, task.RowAddress(ids, row) + slot * 4), matrices) : slot;
}

// In halves, since a GPU has no integers of 64 bits.
Val Slots::Present(const Task& task, Val matrix) const {
  if (!table) return 1;
  const Val address = Load(I32[2], task.places.at(table) + matrix * 8);
  return Select(Equal(Lane(address, 0) | Lane(address, 1), 0), 0, 1);
}

void Slots::IfPresent(const Task& task, Val matrix, llvm::function_ref<void()> body) const {
  table ? If(Present(task, matrix) > 0, body) : body();
}

void Slots::IfRead(const Task& task, Val row, Val input, llvm::function_ref<void()> body) const {
  if (!table) return body();
  if (split) return IfPresent(task, Matrix(task, row, input), body);
  Vals readers = {Val(0).As(I64)};
  For(0, count, 1, readers,
      [&](Val slot) { readers[0] = readers[0] + Present(task, Matrix(task, row, slot)); });
  If(readers[0] > 0, body);
}

}  // namespace lathe::emit
