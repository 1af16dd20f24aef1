// The plan dialect; ir/plan.td describes its ops.
#pragma once

#include "ir/kernel.h"
#include "ir/plan_dialect.h.inc"
#define GET_OP_CLASSES
#include "ir/plan_ops.h.inc"

namespace lathe::plan {

// The module's attribute that gives the size of a page of the KV cache, for each device.
inline constexpr llvm::StringLiteral kPageBytes = "plan.page_bytes";

// What a buffer takes per row (and position, for scores). Rows are padded to whole vectors of any
// target, so that no loop needs a tail; what the padding holds means nothing.
int64_t RowBytes(mlir::Type type);

// What a cache takes in each page.
int64_t PageBytes(graph::CacheType type);

// The types of a launch's outputs.
llvm::SmallVector<mlir::Type> OutputTypes(kernel::DefineOp kernel);

}  // namespace lathe::plan
