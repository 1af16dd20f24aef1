// From emitted functions, through LLVM, to text or to a flat image of machine code.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "codegen/cpu/linker.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe::cpu {

// Loads the dialects that emitting and lowering need.
void PrepareContext(mlir::MLIRContext& context);

// These consume the module's content.
absl::StatusOr<std::string> PrintLlvm(mlir::ModuleOp functions);
absl::StatusOr<std::string> PrintAssembly(mlir::ModuleOp functions);
absl::StatusOr<Image> CompileToImage(mlir::ModuleOp functions, int threads);

}  // namespace lathe::cpu
