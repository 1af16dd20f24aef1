// Argmax in two stages. Each strip of columns nominates its best, at the start of the kernel's
// workspace, and a last stage chooses among the nominees.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// The bytes per row that the nominees of the kernel's argmax take, or 0 if it has none.
int64_t NomineeBytes(mlir::Operation* core);

// `values` gives F32[lanes]. Strips start at multiples of kRowLanes.
void Nominate(const Task& task, graph::ArgmaxOp argmax, Val row, Val begin, Val end, int lanes,
              llvm::function_ref<Val(Val column)> values);

// Writes the choice for the task's one row.
void Choose(const Task& task, graph::ArgmaxOp argmax, mlir::Value output, int64_t strip,
            const Team& team = {});

}  // namespace lathe::emit
