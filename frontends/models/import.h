#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace lathe {

class GraphBuilder;
struct Tensor;

// Gives logits that are as wide as the configuration's vocabulary.
struct Equations {
  std::function<Tensor(GraphBuilder&)> build;
};

// The model as `func.func @forward(%tokens, %positions) -> logits` in the graph dialect.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> ImportGraph(const Checkpoint& checkpoint,
                                                              mlir::Type cache_element);

}  // namespace lathe
