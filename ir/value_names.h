// Names such as %attn_q.rope_3: the part of the model, the op that made the value, and the layer.
#pragma once

#include <string>

#include "llvm/ADT/DenseMap.h"
#include "mlir/IR/Operation.h"

namespace lathe {

// For every value that is defined in `root`, without the "%". They depend only on what the text of
// the IR holds, so a dump that is parsed gets its own names back.
llvm::DenseMap<mlir::Value, std::string> NameValues(mlir::Operation* root);

}  // namespace lathe
