#include "llvm/ADT/SetVector.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEEPILOGUES
#include "passes/passes.h.inc"

namespace {

using Ops = llvm::SetVector<mlir::Operation*>;
using Values = llvm::DenseSet<mlir::Value>;

// Whether an epilogue can have a value that owes nothing to its products. It makes the value itself
// where that saves a launch, and `ops` then gains the producers.
bool Obtain(mlir::Value value, graph::MatmulOp matmul, Ops& ops) {
  mlir::Operation* op = value.getDefiningOp();
  Ops chain;
  const auto obtain = [&](mlir::Value operand) { return Obtain(operand, matmul, chain); };
  if (op == nullptr || !op->hasTrait<graph::ColumnLocal>() || !value.hasOneUse() ||
      mlir::isa<graph::RopeOp, graph::AppendOp>(op) || !llvm::all_of(op->getOperands(), obtain)) {
    return IsAvailable(value, matmul);
  }
  ops.insert_range(chain);
  ops.insert(op);
  return true;
}

// A task's columns are whole heads only where a head is all that turns, and never in a slot.
bool FitsEpilogue(mlir::Operation* op, graph::MatmulOp matmul) {
  auto rope = mlir::dyn_cast<graph::RopeOp>(op);
  if (rope && rope.passing() > 0) return false;
  if (HasSlots(matmul) && mlir::isa<graph::RopeOp, graph::AppendOp>(op)) return false;
  return op->hasTrait<graph::ColumnLocal>();
}

// The later ops that can run on a matmul's products while those are still in the cache, but for the
// users of the `stored` values.
Ops Consumers(graph::MatmulOp matmul, const Values& stored) {
  Values inside(matmul.result_begin(), matmul.result_end());
  llvm::DenseSet<mlir::Operation*> awaited(matmul->user_begin(), matmul->user_end());
  Ops epilogue;
  for (mlir::Operation* op = matmul; op != nullptr && !awaited.empty(); op = op->getNextNode()) {
    if (!awaited.erase(op) || !FitsEpilogue(op, matmul)) continue;
    Ops producers;
    const auto can_move = [&](mlir::OpOperand& use) {
      const mlir::Value value = use.get();
      // A task holds only some columns, which must be the ones that it writes.
      if (inside.contains(value)) return !stored.contains(value) && graph::KeepsColumns(use);
      return Obtain(value, matmul, producers);
    };
    if (!llvm::all_of(op->getOpOperands(), can_move)) continue;
    epilogue.insert_range(producers);
    epilogue.insert(op);
    inside.insert(op->getResult(0));
    awaited.insert_range(op->getUsers());
  }
  return epilogue;
}

// The last value that leads to two results, each of which would need its own pass over the weights.
mlir::Value Fork(graph::MatmulOp matmul, const Ops& epilogue) {
  llvm::SmallVector<mlir::Value> values(matmul.getResults());
  for (mlir::Operation* op : epilogue) values.push_back(op->getResult(0));
  llvm::DenseMap<mlir::Value, mlir::Value> result_of;
  for (const mlir::Value value : llvm::reverse(values)) {
    Values results;
    for (mlir::Operation* user : value.getUsers()) {
      results.insert(epilogue.contains(user) ? result_of[user->getResult(0)] : value);
    }
    if (results.size() > 1) return value;
    result_of[value] = results.empty() ? value : *results.begin();
  }
  return nullptr;
}

struct FuseEpilogues : impl::FuseEpiloguesBase<FuseEpilogues> {
  void runOnOperation() override {
    for (graph::MatmulOp matmul : Collect<graph::MatmulOp>(getOperation())) {
      Values stored;
      Ops epilogue = Consumers(matmul, stored);
      while (const mlir::Value fork = Fork(matmul, epilogue)) {
        stored.insert(fork);
        epilogue = Consumers(matmul, stored);
      }
      FuseMatmul(matmul, epilogue.getArrayRef());
    }
  }
};

}  // namespace
}  // namespace lathe
