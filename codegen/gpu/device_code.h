// From emitted functions, through simt and one of the emitters, to a GPU's code.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "runtime/devices/gpu_target.h"
#include "runtime/program.h"

namespace lathe::gpu {

// Loads the dialects that emitting and lowering need.
void PrepareContext(mlir::MLIRContext& context);

// Gives every stage of the program's GPU kernels, their rivals and their twins its code.
absl::Status Compile(mlir::ModuleOp functions, std::span<const GpuTarget> targets, int threads,
                     Program& program);

// Gives them text for code. `form` is "simt", or "ptx", "spirv" or "msl" for the stages of one API.
absl::Status Print(mlir::ModuleOp functions, std::span<const GpuTarget> targets, int threads,
                   Program& program, std::string_view form);

}  // namespace lathe::gpu
