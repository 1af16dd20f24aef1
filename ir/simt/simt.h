// The simt dialect; ir/simt/simt.td describes it.
#pragma once

#include "ir/simt_dialect.h.inc"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#define GET_TYPEDEF_CLASSES
#include "ir/simt_types.h.inc"
#define GET_OP_CLASSES
#include "ir/simt_ops.h.inc"
