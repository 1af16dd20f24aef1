// Reads IR that a person may have edited.
#pragma once

#include <string>

#include "mlir/IR/BuiltinOps.h"

namespace lathe {

// A view that leaves ops out holds this word, so that it cannot pass for a whole module.
inline constexpr llvm::StringLiteral kPartialMark = "graph.partial";

// The text's one module, not yet verified, or else null and an error. Each op's location has its
// label, and its line and column in the file `name`.
mlir::OwningOpRef<mlir::ModuleOp> ParseModule(llvm::StringRef text, const std::string& name,
                                              mlir::MLIRContext* context);

}  // namespace lathe
