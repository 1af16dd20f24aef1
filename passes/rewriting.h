// Steps that the fusing passes share.
#pragma once

#include "ir/kernel.h"

namespace lathe {

using graph::IsResource;

// The ops of one kind in a module or another op, in order. The list stays valid while they are
// replaced one by one.
template <typename Op>
llvm::SmallVector<Op> Collect(mlir::Operation* root) {
  llvm::SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

// Whether a matmul, fused or not, takes its matrices from stacks.
bool HasSlots(auto matmul) {
  return matmul.getIds() ||
         mlir::cast<graph::WeightType>(matmul.getWeights()[0].getType()).getMatrices() > 1;
}

inline bool IsRowsOrWeight(mlir::Value value) {
  return graph::IsRows(value.getType()) || mlir::isa<graph::WeightType>(value.getType());
}

// Whether the op or its regions use a result of one of the others.
bool UsesAny(mlir::Operation* op, const llvm::DenseSet<mlir::Operation*>& others);

// Whether `value` is defined before `user`, or can be moved there by Hoist.
bool IsAvailable(mlir::Value value, mlir::Operation* user);
void Hoist(mlir::Value value, mlir::Operation* user);

// Replaces a matmul by its kernel, and moves `epilogue`, a list of its consumers, into that.
kernel::FusedMatmulOp FuseMatmul(graph::MatmulOp matmul, llvm::ArrayRef<mlir::Operation*> epilogue);

}  // namespace lathe
