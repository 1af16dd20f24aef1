#include "codegen/slots.h"

#include "codegen/layout.h"

namespace lathe::emit {

Val ToId(Val number, int64_t limit) {
  return Convert(Convert(Min(Max(number, 0), limit - 1), I32), I64);
}

Val MatrixAddress(graph::WeightType type, Val weight, Val matrix) {
  if (type.getMatrices() == 1) return weight;
  return weight + matrix * Layout::Of(type).Bytes(type.getRows(), type.getWidth());
}

Slots::Slots(mlir::Operation* matmul) {
  const auto read = [&](auto op, mlir::Value input) {
    const auto type = mlir::cast<graph::WeightType>(op.getWeights().front().getType());
    ids = op.getIds();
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

}  // namespace lathe::emit
