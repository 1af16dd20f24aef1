// The passes that know what devices can do; codegen/passes.td lists them.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace lathe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "codegen/passes.h.inc"

// Steps of up to this many rows are bound by memory, and run the decode phase.
inline constexpr int kCpuDecodeRows = 2;
// A GPU's rows each take their own pass over the weights, but through its L2 cache.
inline constexpr int kGpuDecodeRows = 8;
// The rows that a GPU's weights interleave: a subgroup's loads of one word fill a cache line.
inline constexpr int kGpuPanel = 32;

}  // namespace lathe
