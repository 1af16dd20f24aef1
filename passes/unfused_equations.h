// Reads a function whose kernels are fused as the equations that it was before.
#pragma once

#include <optional>

#include "ir/kernel.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lathe {

// One product of a matmul, fused or not.
struct Product {
  mlir::Operation* matmul;
  mlir::Value input;
  mlir::Value weight;
  mlir::Value ids;
  bool exact;
};

std::optional<Product> AsProduct(mlir::Value value);
inline bool IsProduct(mlir::Value value) { return AsProduct(value).has_value(); }

// Its values are those that ops compute, inside kernels or outside them, and never a fused kernel's
// results.
class UnfusedEquations {
 public:
  explicit UnfusedEquations(mlir::func::FuncOp function);

  // The value that a fused kernel's result stands for. Any other stands for itself.
  mlir::Value Source(mlir::Value value) const { return sources_.lookup_or(value, value); }

  // What later kernels can read the value as. Null if it never leaves its kernel.
  mlir::Value Stored(mlir::Value value) const {
    return value.getParentBlock() == body_ ? value : stored_.lookup(value);
  }

  llvm::SmallVector<mlir::Value> Inputs(mlir::Value value) const;

  // Back along ops of one activation, such as a norm's, to the first value that `stops` or that has
  // none or several.
  mlir::Value Upstream(mlir::Value value, llvm::function_ref<bool(mlir::Value)> stops) const;

  // A step of the residual stream: a sum of some value and a branch that grows from that value.
  struct Step {
    mlir::Value before;
    bool attends = false;
  };
  std::optional<Step> AsStep(mlir::Value sum) const;

 private:
  // The rows that the value is computed from and that differ from token to token.
  llvm::SmallVector<mlir::Value> Activations(mlir::Value value) const;
  // Whether it reads a cache or a state, as attention and what stands in for attention do.
  bool Remembers(mlir::Value value) const;
  void Number(mlir::ValueRange values);

  mlir::Block* body_;
  llvm::DenseMap<mlir::Value, mlir::Value> sources_;
  llvm::DenseMap<mlir::Value, mlir::Value> stored_;
  llvm::DenseMap<mlir::Value, unsigned> order_;
  llvm::DenseSet<mlir::Value> varying_;
};

}  // namespace lathe
