#include "codegen/outputs.h"

#include "llvm/ADT/SetVector.h"

namespace lathe::emit {

llvm::SmallVector<mlir::Value> Ancestry(mlir::Value value) {
  llvm::SmallSetVector<mlir::Value, 16> values;
  values.insert(value);
  for (size_t i = 0; i < values.size(); ++i) {
    if (mlir::Operation* op = values[i].getDefiningOp()) values.insert_range(op->getOperands());
  }
  return {values.begin(), values.end()};
}

std::vector<Output> OutputsOf(kernel::FusedMatmulOp matmul) {
  mlir::Block& epilogue = matmul.getEpilogue().front();
  std::vector<Output> outputs;
  for (auto [yielded, result] : llvm::zip(epilogue.back().getOperands(), matmul.getResults())) {
    auto argmax = yielded.getDefiningOp<graph::ArgmaxOp>();
    Output output{{}, yielded, result, graph::Width(argmax ? argmax.getInput() : yielded), argmax};
    const auto ancestry = Ancestry(yielded);
    for (const mlir::BlockArgument product : epilogue.getArguments()) {
      if (llvm::is_contained(ancestry, product)) output.weights.push_back(product.getArgNumber());
    }
    outputs.push_back(output);
  }
  return outputs;
}

}  // namespace lathe::emit
