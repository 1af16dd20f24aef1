// Where in the model an op comes from. Its location holds that as a label: loc("blk.3.attn_q").
#pragma once

#include <string>

#include "mlir/IR/Operation.h"
#include "support/labels.h"

namespace lathe {

struct Origin {
  std::string label;  // Empty if the op has none.
  int layer = -1;     // As LayerOf gives it.
};

// That of the op, followed by those of the ops in its regions.
Origin OriginOf(mlir::Operation* op);

std::string LabelOf(mlir::Location location);
mlir::Location Labelled(mlir::MLIRContext* context, llvm::StringRef label);

// For an op that stands for several. It keeps the line and column of the first, if that has any.
mlir::Location JoinLocations(llvm::ArrayRef<mlir::Location> locations);
// The same for an op and all that it holds.
mlir::Location WholeLocation(mlir::Operation* op);

}  // namespace lathe
