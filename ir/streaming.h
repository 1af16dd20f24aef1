// What the passes and the checks share about streamed experts.
#pragma once

#include "ir/kernel.h"

namespace lathe::graph {

// The ids of a matmul, fused or not. Null if it has none, or is no matmul.
mlir::Value RoutingOf(mlir::Operation* op);

// Whether the matmuls that take these ids can run in waves, some slots at a time. They can unless
// one of them needs, for a slot, what another has made for a different slot.
bool KeepsSlotsApart(mlir::OpResult ids);

}  // namespace lathe::graph
