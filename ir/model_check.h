// What passes, schedules and emitters assume of a whole model, and no op's own verifier can see.
// The families' graphs hold to it; those that users write or edit are checked.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace lathe {

// How far the pipeline has come, and for what devices.
struct ModelStage {
  bool split = false;  // Into phases.
  bool placed = false;
  bool packed = false;
  int64_t gpus = 0;
  int64_t cpu_panel = 0;
  int64_t gpu_panel = 0;
};

// Takes a verified module at the graph or kernel level, and emits an error at its first fault.
mlir::LogicalResult CheckModel(mlir::ModuleOp module, const ModelStage& stage);

}  // namespace lathe
