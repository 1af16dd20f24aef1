// What the runtime repeats or leaves out, of a function that has been outlined.
#pragma once

#include <vector>

#include "ir/plan.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lathe {

// The calls that run once for each wave of a fetch. No other call or task lies between them.
struct WaveLoop {
  graph::FetchOp fetch;
  llvm::SmallVector<kernel::CallOp> calls;
};

// Moves what does not wait for the experts out of the loops. Fails, with an error at the op, where
// an edit has made a loop or a guess that the runtime cannot run.
mlir::FailureOr<std::vector<WaveLoop>> FormWaveLoops(mlir::func::FuncOp function,
                                                     const mlir::SymbolTable& symbols);

// The calls that lead only to guesses, each with the first form that needs it.
llvm::DenseMap<mlir::Operation*, GuessForm> GuessingCalls(mlir::func::FuncOp function);

}  // namespace lathe
