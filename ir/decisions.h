// The record of what passes chose and why. It travels with the module, to `lathe explain`.
#pragma once

#include <vector>

#include "lathe/options.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe {

void Record(mlir::ModuleOp module, const Decision& decision);
std::vector<Decision> RecordedDecisions(mlir::ModuleOp module);

}  // namespace lathe
