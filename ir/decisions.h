// The record of what passes chose and why. It travels with the module, to `lathe explain`.
#pragma once

#include <vector>

#include "lathe/options.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe {

// A pass that runs again does not say the same twice.
void Record(mlir::ModuleOp module, const Decision& decision);
// For a module that was read from text.
mlir::LogicalResult CheckDecisions(mlir::ModuleOp module);
std::vector<Decision> RecordedDecisions(mlir::ModuleOp module);

}  // namespace lathe
