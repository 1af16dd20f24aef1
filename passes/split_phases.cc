#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_SPLITPHASES
#include "passes/passes.h.inc"

namespace {

// Whether to leave the rows that nobody wants out of the op. One that touches a cache or reads
// tokens or positions works on the whole step, but for attention over a cache that layers share:
// those layers write nothing, so all of them can follow. Features and taps have every row.
bool TreatsRowsAlike(mlir::Operation* op) {
  if (mlir::isa<graph::FeaturesOp, graph::TapOp>(op)) return false;
  if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(op)) {
    return !attention.getKeys().hasOneUse();
  }
  return !IsResource(op) && llvm::all_of(kernel::UsedValues(op), IsRowsOrWeight);
}

// Where the wanted rows are a block, only its context needs the others. That ends in the appends
// which the block overwrites.
bool ServesBlock(mlir::Operation* op) {
  const auto is_cache = llvm::IsaPred<graph::CacheType>;
  const auto has_rows = [](mlir::Value value) {
    return graph::IsRows(value.getType()) || graph::IsScores(value.getType());
  };
  return !graph::IsTask(op) && llvm::any_of(kernel::UsedValues(op), has_rows) &&
         (graph::AppendsWanted(op) || llvm::none_of(op->getResultTypes(), is_cache));
}

// The ops that lead only to logits, last first, but for those that must take the `whole` step.
llvm::SetVector<mlir::Operation*> Tail(mlir::Block& body, llvm::DenseSet<mlir::Operation*> whole) {
  llvm::SetVector<mlir::Operation*> tail;
  const auto in_tail = [&](mlir::Operation* op) {
    return tail.contains(body.findAncestorOpInBlock(*op));
  };
  const auto can_follow = graph::AppendsWanted(body.getParentOp()) ? ServesBlock : TreatsRowsAlike;
  for (mlir::Operation& op : llvm::reverse(body)) {
    if (can_follow(&op) && !whole.contains(&op) && llvm::all_of(op.getUsers(), in_tail)) {
      tail.insert(&op);
    }
  }
  // A fetch and its experts have the same rows.
  for (graph::FetchOp fetch : body.getOps<graph::FetchOp>()) {
    if (tail.contains(fetch) || llvm::none_of(fetch->getUsers(), in_tail)) continue;
    for (mlir::Operation* user : fetch->getUsers()) whole.insert(body.findAncestorOpInBlock(*user));
    return Tail(body, std::move(whole));
  }
  return tail;
}

// Makes the end of the function run only on rows that want logits. Its launches see those rows'
// positions and sequences.
void KeepWantedRows(mlir::func::FuncOp function) {
  mlir::Block& body = function.front();
  const mlir::Value wanted =
      body.addArgument(graph::IndicesType(function.getContext()), function.getLoc());
  function.setType(mlir::FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                           function.getResultTypes()));

  const llvm::SetVector<mlir::Operation*> tail = Tail(body, {});
  const auto in_tail = [&](mlir::Operation* op) {
    return tail.contains(body.findAncestorOpInBlock(*op));
  };
  for (mlir::Operation* op : llvm::reverse(tail)) {
    for (mlir::Value value : kernel::UsedValues(op)) {
      mlir::Operation* producer = value.getDefiningOp();
      if (!graph::IsRows(value.getType()) || tail.contains(producer) ||
          llvm::isa_and_present<graph::TakeRowsOp>(producer)) {
        continue;
      }
      mlir::OpBuilder builder(op);
      auto taken = graph::TakeRowsOp::create(builder, op->getLoc(), value.getType(), value, wanted);
      value.replaceUsesWithIf(taken, [&](mlir::OpOperand& use) { return in_tail(use.getOwner()); });
    }
  }
}

struct SplitPhases : impl::SplitPhasesBase<SplitPhases> {
  void runOnOperation() override {
    auto decode = getOperation().lookupSymbol<mlir::func::FuncOp>("forward");
    if (!decode || decode.isExternal()) {
      getOperation().emitError("has no function @forward to split");
      return signalPassFailure();
    }
    auto prefill = mlir::cast<mlir::func::FuncOp>(mlir::OpBuilder(decode).clone(*decode));
    prefill.setName("prefill");
    decode.setName("decode");
    KeepWantedRows(prefill);
  }
};

}  // namespace
}  // namespace lathe
