#include "codegen/row.h"

#include <numeric>

#include "codegen/cache.h"
#include "codegen/choice.h"
#include "codegen/emitter.h"
#include "codegen/math.h"
#include "codegen/outputs.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/arithmetic.h"

namespace lathe::emit {

using graph::Width;

int64_t ColumnGranule(mlir::Value value) {
  int64_t granule = kRowLanes;
  for (const mlir::Value part : Ancestry(value)) {
    if (auto rope = part.getDefiningOp<graph::RopeOp>())
      granule = std::lcm(granule, Width(rope.getCos()));
    auto cache = mlir::dyn_cast<graph::CacheType>(part.getType());
    if (cache && cache.getElement().isInteger()) granule = std::lcm(granule, cache.getHeadSize());
  }
  return granule;
}

Val ZeroPadding(Val vector, Val column, int64_t width) {
  if (width % vector.lanes() == 0) return vector;
  return Select(Iota(I32[vector.lanes()]) < Convert(width - column, I32), vector, 0);
}

int Row::Lanes(mlir::Value value) const {
  int64_t lanes = task_.lanes;
  for (const mlir::Value part : Ancestry(value)) {
    if (auto rope = part.getDefiningOp<graph::RopeOp>()) {
      lanes = std::gcd(lanes, Width(rope.getCos()) / (rope.getAdjacent() ? 1 : 2));
    } else if (auto cache = mlir::dyn_cast<graph::CacheType>(part.getType())) {
      lanes = std::gcd(lanes, cache.getHeadSize());
    }
  }
  return static_cast<int>(lanes);
}

void Row::Measure(mlir::Value value, const Team& team) {
  const auto ancestry = Ancestry(value);
  for (const mlir::Value part : llvm::reverse(ancestry)) {
    auto norm = part.getDefiningOp<graph::RmsNormOp>();
    if (norm && !norm_factors_.contains(norm)) MeasureNorm(norm, team);
  }
}

void Row::ForVectors(mlir::Value value, Val begin, Val end,
                     llvm::function_ref<void(Val column, Val vector)> body) {
  Measure(value);
  const int lanes = Lanes(value);
  For(begin, end, lanes, [&](Val column) { body(column, At(value, column, lanes)); });
}

void Row::Write(mlir::Value value, mlir::Value output, Val begin, Val end) {
  if (auto argmax = value.getDefiningOp<graph::ArgmaxOp>()) {
    const int lanes = Lanes(value);
    return Nominate(task_, argmax, row_, begin, end, lanes,
                    [&](Val column) { return At(argmax.getInput(), column, lanes); });
  }
  if (auto append = value.getDefiningOp<graph::AppendOp>()) {
    const CacheView cache(task_, append.getCache());
    const Val position = task_.Index(append.getPositions(), row_);
    if (cache.quantized()) {
      Measure(value);
      const int lanes = Lanes(value);
      return For(begin, end, append.getCache().getType().getHeadSize(), [&](Val head) {
        cache.Quantize(row_, position, head, lanes,
                       [&](Val column) { return At(value, column, lanes); });
      });
    }
    ForVectors(value, begin, end,
               [&](Val column, Val vector) { cache.Write(row_, position, column, vector); });
    return;
  }
  const Val address = task_.RowAddress(output, row_);
  ForVectors(value, begin, end,
             [&](Val column, Val vector) { Store(address + column * 4, vector); });
}

void Row::MeasureNorm(graph::RmsNormOp norm, const Team& team) {
  const mlir::Value input = norm.getInput();
  const int lanes = Lanes(input);
  Vals squares = {Val(0).As(F32[lanes])};
  For(team.member * lanes, Width(input), team.size * lanes, squares, [&](Val column) {
    const Val x = ZeroPadding(At(input, column, lanes), column, Width(input));
    squares[0] = Fma(x, x, squares[0]);
  });
  const Val mean = team.fold(Fold(squares[0], Sum), Sum) / Width(input);
  // An overflow must reach the logits as NaN, and not pass for a row of zeros.
  norm_factors_[norm] = NanUnlessFinite(mean, 1 / Sqrt(mean + norm.getEpsilon().convertToFloat()));
}

Val Row::Rope(graph::RopeOp rope, Val column, int lanes) {
  const int64_t head = Width(rope.getCos());
  const Val within = column % head;
  const Val x = At(rope.getInput(), column, lanes);
  const Val partner =
      rope.getAdjacent()
          ? Permute(x, lanes, [](int i) { return i ^ 1; })
          : At(rope.getInput(), column + Select(within < head / 2, head / 2, -head / 2), lanes);
  const Val straight = x * At(rope.getCos(), within, lanes);
  return Fma(partner, At(rope.getSin(), within, lanes), straight);
}

Val Row::At(mlir::Value value, Val column, int lanes) {
  const auto read = [&](Val address) { return Load(F32[lanes], address + column * 4); };
  if (bound_.contains(value)) return bound_[value](column, lanes);
  mlir::Operation* op = value.getDefiningOp();
  if (op == nullptr) {
    if (mlir::isa<graph::WeightType>(value.getType()) && Width(value) == 1) {
      return Load(F32, task_.places.at(value)).As(F32[lanes]);
    }
    return read(graph::IsRows(value.getType()) ? task_.RowAddress(value, row_)
                                               : task_.places.at(value));
  }
  const auto operand = [&](int index) { return At(op->getOperand(index), column, lanes); };
  return llvm::TypeSwitch<mlir::Operation*, Val>(op)
      .Case([&](graph::AddOp) { return operand(0) + operand(1); })
      .Case([&](graph::MulOp) { return operand(0) * operand(1); })
      .Case([&](graph::ScaleOp scale) { return operand(0) * scale.getFactor().convertToFloat(); })
      .Case([&](graph::RmsNormOp) { return operand(0) * norm_factors_[value]; })
      .Case([&](graph::SinOp) { return Sine(operand(0), 0); })
      .Case([&](graph::CosOp) { return Sine(operand(0), 1); })
      .Case([&](graph::RopeOp rope) { return Rope(rope, column, lanes); })
      .Case([&](graph::AppendOp) { return operand(0); })
      .Case([&](graph::SiluOp) {
        const Val x = operand(0);
        return x / (1 + Exp(0 - x));
      })
      .Case([&](graph::TakeRowsOp take) {
        return read(task_.RowAddress(take.getInput(), task_.Index(take.getIndices(), row_)));
      })
      .Case([&](graph::TakeColumnsOp take) {
        // The padding may hold anything, and must not lead out of the row.
        const Val order = Min(Max(operand(1), 0), Width(value) - 1);
        Vals taken;
        for (int i = 0; i < lanes; ++i) {
          taken.push_back(At(take.getLhs(), Convert(Convert(Lane(order, i), I32), I64), 1));
        }
        return Concatenate(taken);
      })
      .Case([&](graph::AnglesOp angles) {
        std::vector<float> frequencies = angles.getFrequencies();
        frequencies.resize(RoundUp(Width(value), kRowLanes));
        const Val position = Convert(task_.Index(angles.getPositions(), row_), F32);
        return read(Emitter::Current().Table(frequencies)) * position;
      })
      .DefaultUnreachable("not an op within a row");
}

}  // namespace lathe::emit
