// From a planned module to a program, and the functions of its kernels.
#pragma once

#include <span>

#include "codegen/cpu/target.h"
#include "codegen/emitter.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "runtime/devices/gpu_target.h"
#include "runtime/program.h"

namespace lathe {

struct Emitted {
  Program program;  // Complete but for its code and the stages' entries.
  // One function per stage, under its name. The CPU's also has subroutines.
  mlir::OwningOpRef<mlir::ModuleOp> cpu_functions;
  mlir::OwningOpRef<mlir::ModuleOp> gpu_functions;
};

Emitted EmitProgram(mlir::ModuleOp plan, const cpu::Target& cpu,
                    const emit::InstructionSet& instructions, std::span<const GpuTarget> gpus);

}  // namespace lathe
