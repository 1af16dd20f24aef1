// The ops of a module that a view shows.
#pragma once

#include "ir/view.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe {

// Both hold only the module's own ops and those of its functions or phases.
struct Selection {
  llvm::DenseSet<mlir::Operation*> shown;
  llvm::DenseMap<mlir::Operation*, int> folded;  // With the layer that stands for the op's own.
};

// The steps that pass, and the weights, buffers and kernels that they need.
Selection Select(mlir::ModuleOp module, const View& view);

bool IsPhase(mlir::Operation* op);

}  // namespace lathe
