// From a planned module to the functions of its kernels.
#pragma once

#include "codegen/cpu/target.h"
#include "codegen/emitter.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "runtime/program.h"

namespace lathe::cpu {

struct Emitted {
  Program program;  // Complete but for its code and the stages' entries.
  mlir::OwningOpRef<mlir::ModuleOp> functions;  // One per stage, under its name, and subroutines.
};

Emitted Emit(mlir::ModuleOp plan, const Target& target, const emit::InstructionSet& instructions);

}  // namespace lathe::cpu
