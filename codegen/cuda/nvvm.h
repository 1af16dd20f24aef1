// Rewrites a simt kernel as NVVM: MLIR's LLVM dialect, with NVIDIA's intrinsics and address spaces.
#pragma once

#include "ir/simt/simt.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe::cuda {

// `sm` is the compute capability. The LLVM dialect must be loaded.
mlir::OwningOpRef<mlir::ModuleOp> LowerToNvvm(simt::KernelOp kernel, int sm);

}  // namespace lathe::cuda
