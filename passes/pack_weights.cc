#include "ir/streaming.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_PACKWEIGHTS
#include "passes/passes.h.inc"

namespace {

bool ReadsFloats(mlir::Operation* op) {
  return op->hasTrait<graph::RowLocal>() ||
         mlir::isa<graph::FilterOp, graph::RouteOp, graph::SoftmaxOp, kernel::AttentionOp>(op);
}

bool FollowsFetch(const mlir::OpOperand* use) {
  const mlir::Value ids = graph::RoutingOf(use->getOwner());
  return ids && llvm::isa_and_present<graph::FetchOp>(ids.getDefiningOp());
}

struct PackWeights : impl::PackWeightsBase<PackWeights> {
  using Base::Base;

  using Uses = llvm::SmallVector<mlir::OpOperand*>;

  void runOnOperation() override {
    for (graph::WeightOp stored : Collect<graph::WeightOp>(getOperation())) {
      auto quantized =
          stored->hasOneUse() ? mlir::dyn_cast<graph::ConvertOp>(*stored->user_begin()) : nullptr;
      const auto weight = quantized ? quantized.getResult() : stored.getResult();
      std::map<int64_t, Uses> by_device;
      for (mlir::OpOperand& use : weight.getUses()) {
        by_device[kernel::DeviceOf(use.getOwner())].push_back(&use);
      }
      for (const auto& [device, uses] : by_device) {
        const graph::WeightType type = Choose(stored.getType(), weight.getType(), device, uses)
                                           .Streamed(llvm::all_of(uses, FollowsFetch));
        mlir::Value loaded = stored;
        if (type != stored.getType()) {
          mlir::OpBuilder builder(stored->getNextNode());
          loaded = graph::ConvertOp::create(builder, stored.getLoc(), type, loaded);
        }
        for (mlir::OpOperand* use : uses) use->set(loaded);
      }
      if (quantized) quantized.erase();
    }
  }

  // One layout serves all users on a device, so a tied head is held once. What only a CPU's lookups
  // and plain kernels read stays where it lies in the file.
  graph::WeightType Choose(graph::WeightType stored, graph::WeightType type, int64_t device,
                           const Uses& uses) const {
    const auto with = [&](llvm::StringRef format, int64_t rows) { return type.With(format, rows); };
    const auto users = llvm::map_range(uses, std::mem_fn(&mlir::OpOperand::getOwner));
    if (llvm::any_of(users, ReadsFloats)) return with("f32", 1);
    // Neighbouring columns' taps make a vector.
    if (llvm::any_of(users, llvm::IsaPred<graph::ConvolveOp>)) return with("f32", 16);
    if (device > 0) return with(type.getFormatName(), gpu_panel);
    if (llvm::any_of(users, llvm::IsaPred<kernel::FusedMatmulOp>) && panel > 0) {
      return with(type.getFormatName(), panel);
    }
    return type == stored ? stored : with(type.getFormatName(), 1);
  }
};

}  // namespace
}  // namespace lathe
