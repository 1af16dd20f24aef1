// Looking through a kernel.matmul or a kernel.rows, at the graph ops that it holds.
#pragma once

#include "ir/kernel.h"

namespace lathe::kernel {

// For each result, the value that a region yields for it. Empty if the op is not fused.
inline llvm::SmallVector<mlir::Value> YieldedValues(mlir::Operation* op) {
  if (!mlir::isa<FusedMatmulOp, FusedRowsOp>(op)) return {};
  llvm::SmallVector<mlir::Value> values(op->getRegions().back().front().back().getOperands());
  if (auto matmul = mlir::dyn_cast<FusedMatmulOp>(op)) llvm::append_range(values, matmul.kept());
  return values;
}

}  // namespace lathe::kernel
