#include "passes/rewriting.h"

#include "ir/op_order.h"

namespace lathe {

bool UsesAny(mlir::Operation* op, const llvm::DenseSet<mlir::Operation*>& others) {
  return llvm::any_of(kernel::UsedValues(op),
                      [&](mlir::Value value) { return others.contains(value.getDefiningOp()); });
}

bool IsAvailable(mlir::Value value, mlir::Operation* user) {
  mlir::Operation* definition = value.getDefiningOp();
  return definition == nullptr || IsResource(definition) || Precedes(definition, user);
}

void Hoist(mlir::Value value, mlir::Operation* user) {
  mlir::Operation* definition = value.getDefiningOp();
  if (definition == nullptr || !IsResource(definition) || Precedes(definition, user)) return;
  for (const mlir::Value operand : definition->getOperands()) Hoist(operand, user);
  definition->moveBefore(user);
}

kernel::FusedMatmulOp FuseMatmul(graph::MatmulOp matmul,
                                 llvm::ArrayRef<mlir::Operation*> epilogue) {
  llvm::SmallVector<mlir::Value> outputs(matmul.getResults());
  for (mlir::Operation* op : epilogue) {
    for (const mlir::Value operand : op->getOperands()) {
      llvm::erase(outputs, operand);
      Hoist(operand, matmul);
    }
    outputs.push_back(op->getResult(0));
  }

  mlir::OpBuilder builder(matmul);
  const mlir::Location location = matmul.getLoc();
  auto fused =
      kernel::FusedMatmulOp::create(builder, location, mlir::ValueRange(outputs).getTypes(),
                                    matmul.getWeights(), matmul.getIds(), matmul.getExact());
  for (auto [inner, outer] : llvm::zip(outputs, fused.getResults()))
    inner.replaceAllUsesWith(outer);

  builder.createBlock(&fused.getPrologue());
  kernel::YieldOp::create(builder, location, matmul.getInput());

  mlir::Block* block = builder.createBlock(&fused.getEpilogue());
  auto yield = kernel::YieldOp::create(builder, location, outputs);
  for (mlir::Operation* op : epilogue) op->moveBefore(yield);
  for (mlir::Value product : matmul.getResults()) {
    product.replaceAllUsesWith(block->addArgument(product.getType(), location));
  }
  matmul.erase();
  return fused;
}

}  // namespace lathe
