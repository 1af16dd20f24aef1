#pragma once

#include "ir/simt/simt.h"
#include "runtime/program.h"

namespace lathe::gpu {

// Rewrites a stage's function, with its vectors and its narrow and wide types, in simt's scalars.
mlir::OwningOpRef<simt::KernelOp> Legalize(mlir::ModuleOp functions, const Stage& stage);

}  // namespace lathe::gpu
