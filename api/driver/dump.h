// Taking up a dump where it stands. See docs/editing.md.
#pragma once

#include <string>
#include <vector>

#include "api/driver/options.h"
#include "frontends/checkpoint.h"
#include "mlir/IR/BuiltinOps.h"
#include "passes/pipeline.h"

namespace lathe {

// Notes in the module that the step has run, so that a dump says where it stands.
void RecordStep(mlir::ModuleOp module, const PipelineStep& step);

struct Dump {
  // `options.ir`, verified, with no weight that the checkpoint lacks or has in another form. Each
  // op's location keeps its place in the text.
  static absl::StatusOr<Dump> Read(const CompileOptions& options, const Checkpoint& checkpoint,
                                   mlir::MLIRContext* context);

  // Fails if the options, which come to `steps`, ask for what the dump is past. Otherwise makes
  // `decisions` tell what the dump has fixed.
  absl::Status Reconcile(const CompileOptions& options, const std::vector<PipelineStep>& steps,
                         std::vector<Decision>& decisions) const;

  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::vector<PipelineStep> done;
  size_t passed = 0;  // How many of kPasses lie behind it, whether they ran or not.
};

}  // namespace lathe
