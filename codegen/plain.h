// The plain twins: each graph op by its definition, in f32, with no regard for speed.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// Any op of the graph dialect but embed and matmul, which read weights as their device holds them.
void EmitPlain(mlir::Operation* op, KernelEmitter& emitter);

// The sum of term(i), and then of its lanes.
Val Total(Val end, int64_t step, Type type, llvm::function_ref<Val(Val i)> term);

}  // namespace lathe::emit
