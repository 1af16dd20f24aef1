#include "llvm/ADT/SetVector.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEROWS
#include "passes/passes.h.inc"

namespace {

// Each result is a binding and a loop of its own.
constexpr size_t kMaxResults = 8;

// Row ops that wait for the first kernel that needs any of them.
class Waiting {
 public:
  void Visit(mlir::Operation* op) {
    const bool joins = graph::IsRowOp(op) || mlir::isa<graph::AppendOp>(op);
    if (EndsContext() ||
        (joins ? NeedsStored(op) || Results().size() >= kMaxResults
               : llvm::any_of(kernel::UsedValues(op), [&](mlir::Value v) { return Holds(v); }))) {
      FuseBefore(op);
    }
    if (joins) ops_.insert(op);
  }

 private:
  bool Holds(mlir::Value value) const { return ops_.contains(value.getDefiningOp()); }
  bool Outside(mlir::Operation* op) const { return !ops_.contains(op); }

  // An append that a block overwrites takes all rows, and what follows it may take only the block.
  bool EndsContext() const {
    return !ops_.empty() && mlir::isa<graph::AppendOp>(ops_.back()) &&
           llvm::any_of(ops_.back()->getUsers(), graph::AppendsWanted);
  }

  // What several ops read at other columns than their own, as every head reads rope's cosines, is
  // stored once and not computed again for each reading.
  bool NeedsStored(mlir::Operation* op) const {
    return llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return Holds(use.get()) && !use.get().hasOneUse() && !graph::KeepsColumns(use);
    });
  }

  llvm::SmallVector<mlir::Value> Results() const {
    llvm::SmallVector<mlir::Value> results;
    for (mlir::Operation* op : ops_) {
      if (op->use_empty() ||
          llvm::any_of(op->getUsers(), [&](mlir::Operation* user) { return Outside(user); })) {
        results.push_back(op->getResult(0));
      }
    }
    return results;
  }

  void FuseBefore(mlir::Operation* next) {
    const llvm::SmallVector<mlir::Value> results = Results();
    mlir::OpBuilder builder(next);
    const mlir::Location location = ops_.back()->getLoc();
    auto fused =
        kernel::FusedRowsOp::create(builder, location, mlir::ValueRange(results).getTypes());
    for (auto [inner, outer] : llvm::zip(results, fused.getResults())) {
      mlir::Value(inner).replaceUsesWithIf(
          outer, [&](mlir::OpOperand& use) { return Outside(use.getOwner()); });
    }
    builder.createBlock(&fused.getCode());
    auto yield = kernel::YieldOp::create(builder, location, results);
    for (mlir::Operation* op : ops_.takeVector()) op->moveBefore(yield);
  }

  llvm::SetVector<mlir::Operation*> ops_;
};

struct FuseRows : impl::FuseRowsBase<FuseRows> {
  void runOnOperation() override {
    for (mlir::func::FuncOp function : Collect<mlir::func::FuncOp>(getOperation())) {
      Waiting waiting;
      for (mlir::Operation& op : llvm::make_early_inc_range(function.getOps())) waiting.Visit(&op);
    }
  }
};

}  // namespace
}  // namespace lathe
