// The bytes and the arithmetic that kernels need, for rooflines and a program's summary.
#pragma once

#include "codegen/cpu/target.h"
#include "ir/kernel.h"
#include "runtime/program.h"

namespace lathe {

// Only products count as operations: those with weights, and those with the cache.
Cost CostOf(kernel::DefineOp define, const cpu::Target& cpu);

// Tells the program how many weights a token meets in the plan's prefill, and the format and the
// arithmetic of most of them.
void CountWork(mlir::ModuleOp plan, const cpu::Target& cpu, Program& program);

}  // namespace lathe
