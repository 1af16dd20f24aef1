// The plain twins: each graph op by its definition, in f32, with no regard for speed.
#include <limits>

#include "codegen/cpu/cache.h"
#include "codegen/cpu/row.h"
#include "codegen/math.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/arithmetic.h"

namespace lathe::cpu {
namespace {

using graph::Width;
constexpr Type kVector = F32[kRowLanes];
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Val Total(Val end, int64_t step, Type type, llvm::function_ref<Val(Val)> term) {
  Vals sum = {Val(0).As(type)};
  For(0, end, step, sum, [&](Val i) { sum[0] = sum[0] + term(i); });
  return Fold(sum[0], Sum);
}

void Matmul(graph::MatmulOp op, KernelEmitter& emitter) {
  const int64_t width = Width(op.getInput());
  const int64_t strip = emitter.schedule().getTaskColumns();
  for (const auto& [index, weight, product] : llvm::enumerate(op.getWeights(), op.getProducts())) {
    const auto type = mlir::cast<graph::WeightType>(weight.getType());
    const auto body = [&](Task& task) {
      const Val decoded = task.scratch.Take(4 * RoundUp(width, kRowLanes));
      For(task.unit * strip, Min((task.unit + 1) * strip, type.getRows()), 1, [&](Val column) {
        DecodeRow(type, task.places.at(weight), column, decoded, task.scratch);
        task.ForRows([&](Val row) {
          const Val input = task.RowAddress(op.getInput(), row);
          const Val sum = Total(width, kRowLanes, kVector, [&](Val k) {
            return ZeroPadding(Load(kVector, input + k * 4) * Load(kVector, decoded + k * 4), k,
                               width);
          });
          Store(task.RowAddress(product, row) + column * 4, sum);
        });
      });
    };
    emitter.AddStage(index == 0 ? "" : std::to_string(index), CeilDiv(type.getRows(), strip),
                     emitter.schedule().getTaskRows(), body);
  }
}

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
    const Val end = task_.Index(op.getPositions(), row_) + 1;
    For(end, [&](Val j) {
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
    Map(op, [&](Val x, Val j) {
      const Val age = Convert(position - j, I32) - Iota(I32[kRowLanes]);
      const Val visible = op.getWindow() == 0 ? age >= 0 : (age >= 0) & (age < op.getWindow());
      return Select(visible, x, kMinusInfinity);
    });
  }

  void Define(graph::SoftmaxOp op) {
    const auto input = [&](Val j) { return Load(kVector, Scores(op.getInput(), j)); };
    Vals largest = {Val(kMinusInfinity).As(kVector)};
    For(0, task_.span, kRowLanes, largest, [&](Val j) { largest[0] = Max(largest[0], input(j)); });
    const Val maximum = Fold(largest[0], Max);
    const Val sum =
        Total(task_.span, kRowLanes, kVector, [&](Val j) { return Exp(input(j) - maximum); });
    Map(op, [&](Val x, Val) { return Exp(x - maximum) / sum; });
  }

  void Define(graph::MixOp op) {
    const int64_t size = op.getValues().getType().getHeadSize();
    const Val out = task_.RowAddress(op, row_) + task_.unit * (4 * size);
    const Val end = task_.Index(op.getPositions(), row_) + 1;
    For(size, [&](Val i) {
      Store(out + i * 4, Total(end, 1, F32, [&](Val j) {
              const Val value = Cached(op.getValues(), Width(op.getShares()), j, i);
              return Load(F32, Scores(op.getShares(), j)) * value;
            }));
    });
  }

  Val Scores(mlir::Value scores, Val position) const {
    return task_.places.at(scores) +
           ((row_ * Width(scores) + task_.unit) * task_.span + position) * 4;
  }

  Val Cached(mlir::TypedValue<graph::CacheType> cache, int64_t heads, Val position, Val i) const {
    const CacheView view(task_, cache);
    const Val shared = task_.unit / (heads / cache.getType().getHeads());
    const Val head = view.Head(row_, position / kPagePositions, shared);
    return view.Read(view.Address(head, position % kPagePositions, i), 1);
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

void EmitPlain(mlir::Operation* op, KernelEmitter& emitter) {
  if (auto matmul = mlir::dyn_cast<graph::MatmulOp>(op)) return Matmul(matmul, emitter);
  const mlir::Value result = op->getResult(0);
  const mlir::Value scores = graph::IsScores(result.getType()) ? result : op->getOperand(0);
  const bool per_head = graph::IsScores(scores.getType());
  emitter.AddStage(
      "", per_head ? Width(scores) : 1, emitter.schedule().getTaskRows(), [&](Task& task) {
        task.ForRows([&](Val row) {
          if (per_head) return Head(task, row).Emit(op);
          if (auto embed = mlir::dyn_cast<graph::EmbedOp>(op)) {
            return DecodeRow(embed.getTable().getType(), task.places.at(embed.getTable()),
                             task.Index(embed.getTokens(), row), task.RowAddress(result, row),
                             task.scratch);
          }
          Row(task, row).Write(result, result, 0, Width(result));
        });
      });
}

}  // namespace lathe::cpu
