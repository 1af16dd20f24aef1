// Taking up a dump where it stands. See docs/editing.md.
#pragma once

#include <string>
#include <vector>

#include "api/driver/options.h"
#include "frontends/checkpoint.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "passes/pipeline.h"

namespace lathe {

// While it lives, it keeps the context's first error, as "FILE:LINE:COLUMN: cause".
class FirstError {
 public:
  // An error with no place in a text is put down to `source`.
  FirstError(mlir::MLIRContext* context, std::string source);
  const std::string& message() const { return message_; }

 private:
  std::string message_;
  mlir::ScopedDiagnosticHandler handler_;
};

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
