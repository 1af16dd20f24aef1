// The kernel dialect; ir/kernel.td describes its ops.
#pragma once

#include "ir/graph.h"
#include "ir/kernel_dialect.h.inc"
#include "mlir/IR/SymbolTable.h"
#define GET_ATTRDEF_CLASSES
#include "ir/kernel_attrs.h.inc"
#define GET_OP_CLASSES
#include "ir/kernel_ops.h.inc"

namespace lathe::kernel {

// The attributes in which an op carries its placement, until it becomes a DefineOp.
inline constexpr llvm::StringLiteral kDevice = "kernel.device";
inline constexpr llvm::StringLiteral kArithmetic = "kernel.arithmetic";

// That of the op, or of the kernel that holds it.
int64_t DeviceOf(mlir::Operation* op);

// The operands of an op, then the outer values that its regions use, each once.
llvm::SmallVector<mlir::Value> UsedValues(mlir::Operation* op);

}  // namespace lathe::kernel
