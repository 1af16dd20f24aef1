// IR as text for people: values are named after the model's parts, and ops end in their labels.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "ir/view.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe {

// All of a module, which parses back, or of any op in one. The op must be valid. IR without labels
// prints as MLIR prints it.
std::string PrintOp(mlir::Operation* op);

// A part, without long tables. Comments say what is left out. It fails only if no op passes the
// filters.
absl::StatusOr<std::string> PrintView(mlir::ModuleOp module, const View& view);

bool HasLabels(mlir::Operation* op);

}  // namespace lathe
