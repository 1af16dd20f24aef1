// The plan dialect; ir/plan.td describes its ops.
#pragma once

#include "ir/kernel.h"
#include "ir/plan_dialect.h.inc"
#include "runtime/program.h"
#define GET_OP_CLASSES
#include "ir/plan_ops.h.inc"

namespace lathe::plan {

// What a buffer takes per row (and position, for scores). Rows are padded to whole vectors of any
// target, so that no loop needs a tail; what the padding holds means nothing.
int64_t RowBytes(mlir::Type type);

// What a cache takes in each page of its pool.
int64_t PageBytes(graph::CacheType type);
Pool PoolOf(graph::CacheType type);

// The number of the input that a kernel changes in place to give this result, which is a cache.
unsigned ChangedInput(kernel::DefineOp kernel, unsigned result);

// The types of a launch's outputs.
llvm::SmallVector<mlir::Type> OutputTypes(kernel::DefineOp kernel);

}  // namespace lathe::plan
