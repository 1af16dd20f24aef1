#include "ir/origin.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_MERGEMATMULS
#include "passes/passes.h.inc"

namespace {

void Merge(llvm::ArrayRef<graph::MatmulOp> siblings) {
  graph::MatmulOp first = siblings.front();
  llvm::SmallVector<mlir::Value> weights;
  llvm::SmallVector<mlir::Value> products;
  llvm::SmallVector<mlir::Location> locations;
  for (graph::MatmulOp sibling : siblings) {
    locations.push_back(sibling.getLoc());
    llvm::append_range(weights, sibling.getWeights());
    llvm::append_range(products, sibling.getResults());
  }
  for (const mlir::Value weight : weights) Hoist(weight, first);
  mlir::OpBuilder builder(first);
  auto merged = graph::MatmulOp::create(builder, JoinLocations(locations),
                                        mlir::ValueRange(products).getTypes(), first.getInput(),
                                        weights, first.getIds(), first.getExact());
  for (auto [from, to] : llvm::zip(products, merged.getResults())) from.replaceAllUsesWith(to);
  for (graph::MatmulOp sibling : siblings) sibling.erase();
}

// The weights stay apart, each in its own format. What is shared is the launch and the input.
struct MergeMatmuls : impl::MergeMatmulsBase<MergeMatmuls> {
  void runOnOperation() override {
    // The input, the ids, whether it is exact, and the matrices and width of the weights.
    using Key = std::tuple<mlir::Value, mlir::Value, int, int64_t, int64_t>;
    llvm::MapVector<Key, llvm::SmallVector<graph::MatmulOp>> by_input;
    for (graph::MatmulOp matmul : Collect<graph::MatmulOp>(getOperation())) {
      const auto type = mlir::cast<graph::WeightType>(matmul.getWeights().front().getType());
      by_input[{matmul.getInput(), matmul.getIds(), matmul.getExact(), type.getMatrices(),
                type.getWidth()}]
          .push_back(matmul);
    }
    for (const auto& [input, siblings] : by_input) {
      if (siblings.size() > 1) Merge(siblings);
    }
  }
};

}  // namespace
}  // namespace lathe
