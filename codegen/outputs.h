// What the results of a fused matmul are made from.
#pragma once

#include <vector>

#include "ir/kernel.h"

namespace lathe::emit {

// The values, within the kernel, that a value is computed from; each once, and itself first.
llvm::SmallVector<mlir::Value> Ancestry(mlir::Value value);

// The products of these weights meet in the epilogue, so one task takes the same columns of each.
struct Output {
  llvm::SmallVector<unsigned> weights;
  mlir::Value yielded;
  mlir::Value result;
  int64_t columns;
  graph::ArgmaxOp argmax;  // Null unless it is the last step.
};

std::vector<Output> OutputsOf(kernel::FusedMatmulOp matmul);

inline graph::WeightType WeightTypeOf(kernel::FusedMatmulOp matmul, size_t index) {
  return mlir::cast<graph::WeightType>(matmul.getWeights()[index].getType());
}

}  // namespace lathe::emit
