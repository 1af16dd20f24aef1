#include "ir/streaming.h"

#include "llvm/ADT/TypeSwitch.h"

namespace lathe::graph {
namespace {

// Whether each slot of the op's result comes from the same slot of this operand.
bool KeepsSlots(mlir::OpOperand& use, int64_t slots) {
  return llvm::TypeSwitch<mlir::Operation*, bool>(use.getOwner())
      .Case<RmsNormOp, SliceOp, ConcatOp>([&](auto op) { return op.getGroups() % slots == 0; })
      .Case([&](HadamardOp op) { return Width(op.getType()) / op.getBlock() % slots == 0; })
      .Case<CenterOp, RopeOp, AppendOp>([](auto) { return false; })
      .Default([&](mlir::Operation*) { return KeepsColumns(use); });
}

// Follows the products of one routing through ops, regions and calls.
class SlotFlow {
 public:
  explicit SlotFlow(mlir::Value ids) : slots_(Width(ids)), routing_({ids}) {}

  void Visit(mlir::Operation* op) {
    if (auto call = mlir::dyn_cast<kernel::CallOp>(op)) return VisitCall(call);
    if (auto rows = mlir::dyn_cast<kernel::FusedRowsOp>(op)) {
      return Pass(VisitRegion(rows.getCode()), op->getResults());
    }
    if (routing_.contains(RoutingOf(op))) return VisitMatmul(op);
    Needs needs = kNothing;
    for (const mlir::Value value : kernel::UsedValues(op)) needs = std::max(needs, Of(value));
    const auto mixes = [&](mlir::OpOperand& use) {
      return Of(use.get()) == kOwnSlot && !KeepsSlots(use, slots_);
    };
    if (needs == kOwnSlot &&
        (op->getNumRegions() > 0 || llvm::any_of(op->getOpOperands(), mixes))) {
      needs = kOtherSlots;
    }
    Set(op->getResults(), needs);
  }

  bool apart() const { return apart_; }

 private:
  // Which of the products a slot of a value needs.
  enum Needs : uint8_t { kNothing, kOwnSlot, kOtherSlots };

  Needs Of(mlir::Value value) const { return needs_.lookup(value); }
  void Set(mlir::ValueRange values, Needs needs) {
    for (const mlir::Value value : values) needs_[value] = needs;
  }
  void Pass(mlir::ValueRange from, mlir::ValueRange to) {
    for (const auto [source, value] : llvm::zip(from, to)) Set(value, Of(source));
  }

  mlir::ValueRange VisitRegion(mlir::Region& region) {
    for (mlir::Operation& op : region.front().without_terminator()) Visit(&op);
    return region.front().back().getOperands();
  }

  void VisitCall(kernel::CallOp call) {
    auto define = symbols_.lookupNearestSymbolFrom<kernel::DefineOp>(call, call.getCalleeAttr());
    const mlir::ValueRange arguments = define.getBody()->getArguments();
    Pass(call.getInputs(), arguments);
    for (const auto [input, argument] : llvm::zip(call.getInputs(), arguments)) {
      routing_.erase(argument);
      if (routing_.contains(input)) routing_.insert(argument);
    }
    Pass(VisitRegion(define.getCode()), call.getResults());
  }

  void VisitMatmul(mlir::Operation* op) {
    auto fused = mlir::dyn_cast<kernel::FusedMatmulOp>(op);
    const mlir::Value input = fused ? VisitRegion(fused.getPrologue())[0] : op->getOperand(0);
    const bool split = Width(input) == slots_ * Width(op->getOperand(fused ? 0 : 1));
    apart_ &= Of(input) <= (split ? kOwnSlot : kNothing);
    Set(op->getResults(), kOwnSlot);
    if (!fused) return;
    Set(fused.getEpilogue().getArguments(), kOwnSlot);
    for (const mlir::Value value : VisitRegion(fused.getEpilogue())) {
      apart_ &= Of(value) != kOtherSlots;
    }
  }

  int64_t slots_;
  llvm::DenseSet<mlir::Value> routing_;  // The ids, and the arguments that stand for them.
  llvm::DenseMap<mlir::Value, Needs> needs_;
  mlir::SymbolTableCollection symbols_;
  bool apart_ = true;
};

}  // namespace

mlir::Value RoutingOf(mlir::Operation* op) {
  return llvm::TypeSwitch<mlir::Operation*, mlir::Value>(op)
      .Case<MatmulOp, kernel::FusedMatmulOp>([](auto matmul) { return matmul.getIds(); })
      .Default([](mlir::Operation*) { return mlir::Value(); });
}

bool KeepsSlotsApart(mlir::OpResult ids) {
  mlir::Block* block = ids.getParentBlock();
  llvm::DenseSet<mlir::Operation*> awaited;
  for (mlir::Operation* user : ids.getUsers()) awaited.insert(block->findAncestorOpInBlock(*user));
  SlotFlow flow(ids);
  for (mlir::Operation* op = ids.getOwner(); !awaited.empty(); op = op->getNextNode()) {
    flow.Visit(op);
    awaited.erase(op);
  }
  return flow.apart();
}

}  // namespace lathe::graph
