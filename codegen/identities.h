// Gives a model's values numbers that depend on neither fusion nor placement. See
// Binding::identity.
#pragma once

#include "ir/plan.h"
#include "runtime/program.h"

namespace lathe {

// `phase` was read from `op`, and `program` has its weights and caches.
void Identify(plan::PhaseOp op, const mlir::SymbolTable& symbols, const Program& program,
              Phase& phase);

}  // namespace lathe
