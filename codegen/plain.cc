#include "codegen/plain.h"

#include <limits>

#include "codegen/argmax.h"
#include "codegen/cache.h"
#include "codegen/hadamard.h"
#include "codegen/math.h"
#include "codegen/recurrent.h"
#include "codegen/route.h"
#include "codegen/row.h"
#include "codegen/rows_kernel.h"
#include "codegen/sparse_attention.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/arithmetic.h"

namespace lathe::emit {
namespace {

using graph::Width;
constexpr Type kVector = F32[kRowLanes];
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// One head of one row, in the ops of unfused attention.
class Head {
 public:
  Head(const Task& task, Val row) : task_(task), row_(row) {}

  void Emit(mlir::Operation* op) {
    llvm::TypeSwitch<mlir::Operation*>(op)
        .Case<graph::ScoresOp, graph::ScaleOp, graph::MaskOp, graph::SoftmaxOp, graph::MixOp>(
            [&](auto typed) { Define(typed); })
        .DefaultUnreachable("not an op on scores");
  }

 private:
  void Define(graph::ScoresOp op) {
    const int64_t size = op.getKeys().getType().getHeadSize();
    const Val query = task_.RowAddress(op.getQueries(), row_) + task_.unit * (4 * size);
    const Val position = task_.Index(op.getPositions(), row_);
    const Val begin = CacheView(task_, op.getKeys()).Oldest(position);
    const Val end = VisibleEnd(task_, row_, position, op.getAhead());
    For(begin, [&](Val j) { Store(Scores(op, j), 0.0); });
    For(begin, end, 1, [&](Val j) {
      Store(Scores(op, j), Total(size, 1, F32, [&](Val i) {
              return Load(F32, query + i * 4) * Cached(op.getKeys(), Width(op.getType()), j, i);
            }));
    });
    For(end, task_.span, 1, [&](Val j) { Store(Scores(op, j), 0.0); });
  }

  void Define(graph::ScaleOp op) {
    Map(op, [&](Val x, Val) { return x * op.getFactor().convertToFloat(); });
  }

  void Define(graph::MaskOp op) {
    const Val position = task_.Index(op.getPositions(), row_);
    const Val end = VisibleEnd(task_, row_, position, op.getAhead());
    Map(op, [&](Val x, Val j) {
      const Val reached = Iota(I32[kRowLanes]) < Convert(end - j, I32);
      const Val age = Convert(position - j, I32) - Iota(I32[kRowLanes]);
      const Val visible = op.getWindow() == 0 ? reached : reached & (age < op.getWindow());
      return Select(visible, x, kMinusInfinity);
    });
  }

  void Define(graph::SoftmaxOp op) {
    const auto input = [&](Val j) { return Load(kVector, Scores(op.getInput(), j)); };
    const Val sink = op.getSinks() ? Load(F32, task_.places.at(op.getSinks()) + task_.unit * 4)
                                   : Val(kMinusInfinity);
    Vals largest = {sink.As(kVector)};
    For(0, task_.span, kRowLanes, largest, [&](Val j) { largest[0] = Max(largest[0], input(j)); });
    const Val maximum = Fold(largest[0], Max);
    Val sum = Total(task_.span, kRowLanes, kVector, [&](Val j) { return Exp(input(j) - maximum); });
    if (op.getSinks()) sum = sum + Exp(sink - maximum);
    Map(op, [&](Val x, Val) { return Exp(x - maximum) / sum; });
  }

  void Define(graph::MixOp op) {
    const int64_t size = Width(op.getType()) / Width(op.getShares());
    const Val out = task_.RowAddress(op, row_) + task_.unit * (4 * size);
    const Val position = task_.Index(op.getPositions(), row_);
    const Val begin = CacheView(task_, op.getValues()).Oldest(position);
    const Val end = VisibleEnd(task_, row_, position, op.getAhead());
    For(size, [&](Val i) {
      Store(out + i * 4, Total(end - begin, 1, F32, [&](Val n) {
              const Val j = begin + n;
              const Val value = Cached(op.getValues(), Width(op.getShares()), j, i);
              return Load(F32, Scores(op.getShares(), j)) * value;
            }));
    });
  }

  Val Scores(mlir::Value scores, Val position) const {
    return task_.ScoresAddress(scores, row_, task_.unit) + position * 4;
  }

  Val Cached(mlir::TypedValue<graph::CacheType> cache, int64_t heads, Val position, Val i) const {
    const CacheView view(task_, cache);
    const Val shared = task_.unit / (heads / cache.getType().getHeads());
    const Val head = view.Head(row_, position / kPagePositions, shared);
    const Val slot = position % kPagePositions;
    const Val stored = view.Read(view.Address(head, slot, i), 1);
    return view.quantized() ? stored * Load(F32, view.Scale(head, slot)) : stored;
  }

  void Map(mlir::Operation* op, llvm::function_ref<Val(Val x, Val position)> function) const {
    For(0, task_.span, kRowLanes, [&](Val j) {
      const Val result = function(Load(kVector, Scores(op->getOperand(0), j)), j);
      Store(Scores(op->getResult(0), j), result);
    });
  }

  const Task& task_;
  Val row_;
};

}  // namespace

Val Total(Val end, int64_t step, Type type, llvm::function_ref<Val(Val)> term) {
  Vals sum = {Val(0).As(type)};
  For(0, end, step, sum, [&](Val i) { sum[0] = sum[0] + term(i); });
  return Fold(sum[0], Sum);
}

void EmitPlain(mlir::Operation* op, KernelEmitter& emitter) {
  if (auto typed = mlir::dyn_cast<graph::ConvolveOp>(op)) return EmitConvolve(typed, emitter);
  if (auto typed = mlir::dyn_cast<graph::DeltaRuleOp>(op))
    return EmitPlainDeltaRule(typed, emitter);
  if (auto typed = mlir::dyn_cast<graph::HadamardOp>(op)) return EmitPlainHadamard(typed, emitter);
  if (mlir::isa<graph::RelevanceOp, graph::TopPositionsOp, graph::KeepOp>(op)) {
    return EmitPlainSparse(op, emitter);
  }
  const int64_t rows = emitter.schedule().getTaskRows();
  if (auto route = mlir::dyn_cast<graph::RouteOp>(op)) {
    return emitter.AddStage({.task_rows = rows}, [&](Task& task) {
      task.ForRows([&](Val row) { Route(task, route, row); });
    });
  }
  if (auto fused = mlir::dyn_cast<kernel::FusedRowsOp>(op)) {
    const RowStrips strips(fused, emitter.schedule().getTaskColumns());
    return emitter.AddStage({"", strips.count(), rows}, [&](Task& task) { strips.Write(task); });
  }
  const mlir::Value result = op->getResult(0);
  const mlir::Value scores = graph::IsScores(result.getType()) ? result : op->getOperand(0);
  if (graph::IsScores(scores.getType())) {
    return emitter.AddStage({"", Width(scores), rows, 0, 256 * rows}, [&](Task& task) {
      task.ForRows([&](Val row) { Head(task, row).Emit(op); });
    });
  }
  auto argmax = mlir::dyn_cast<graph::ArgmaxOp>(op);
  const int64_t width = Width(argmax ? argmax.getInput() : result);
  const int64_t columns = emitter.schedule().getTaskColumns();
  const int64_t strip = RoundUp(columns > 1 ? columns : width, kRowLanes);
  emitter.AddStage({"", CeilDiv(width, strip), rows}, [&](Task& task) {
    const Val begin = task.unit * strip;
    task.ForRows(
        [&](Val row) { Row(task, row).Write(result, result, begin, Min(begin + strip, width)); });
  });
  if (argmax)
    emitter.AddStage({"choose"}, [&](Task& task) { Choose(task, argmax, result, strip); });
}

}  // namespace lathe::emit
