#include "codegen/row.h"

#include <numeric>

#include "codegen/argmax.h"
#include "codegen/cache.h"
#include "codegen/emitter.h"
#include "codegen/layout.h"
#include "codegen/math.h"
#include "codegen/outputs.h"
#include "codegen/slots.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/arithmetic.h"

namespace lathe::emit {
namespace {

using graph::Width;

bool IsGroupedNorm(mlir::Operation* op) {
  auto norm = mlir::dyn_cast<graph::RmsNormOp>(op);
  return norm && norm.getGroups() > 1;
}

bool SumsWholeRow(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  return llvm::isa_and_present<graph::RmsNormOp, graph::CenterOp>(op) && !IsGroupedNorm(op);
}

// The columns of one group, in an operand or the result of an op that has groups.
int64_t GroupSize(auto op, mlir::Value value) {
  return Width(value) / static_cast<int64_t>(op.getGroups());
}

// The columns that a norm or a center sums over.
int64_t SumSize(mlir::Operation* op) {
  auto norm = mlir::dyn_cast<graph::RmsNormOp>(op);
  return norm ? GroupSize(norm, norm) : Width(op->getResult(0));
}

int64_t SlotSize(mlir::Operation* op) { return Width(op->getResult(0)) / Width(op->getOperand(2)); }

// Those whose columns are the value's own, inner ones first.
llvm::SetVector<mlir::Operation*> GroupedNorms(mlir::Value value) {
  llvm::SetVector<mlir::Operation*> norms;
  mlir::Operation* op = value.getDefiningOp();
  if (op == nullptr) return norms;
  for (mlir::OpOperand& use : op->getOpOperands()) {
    if (graph::KeepsColumns(use)) norms.insert_range(GroupedNorms(use.get()));
  }
  if (IsGroupedNorm(op)) norms.insert(op);
  return norms;
}

// What a vector's lanes must divide, for the op to treat them alike; 0 if any number will do.
int64_t Seam(mlir::Operation* op) {
  const auto group = [](auto grouped, mlir::Value value) {
    return grouped.getGroups() > 1 ? GroupSize(grouped, value) : 0;
  };
  return llvm::TypeSwitch<mlir::Operation*, int64_t>(op)
      .Case<graph::AddOp, graph::MulOp>([](auto binary) {
        const int64_t repeated = Width(binary.getRhs());
        return repeated == 1 || repeated == Width(binary.getLhs()) ? 0 : repeated;
      })
      .Case([&](graph::RmsNormOp norm) { return group(norm, norm); })
      .Case([&](graph::SliceOp slice) {
        return std::gcd(std::gcd(group(slice, slice), group(slice, slice.getInput())),
                        static_cast<int64_t>(slice.getOffset()));
      })
      .Case([&](graph::ConcatOp concat) {
        return std::gcd(GroupSize(concat, concat.getLhs()), group(concat, concat.getRhs()));
      })
      .Case([](graph::RopeOp rope) {
        return std::gcd(Width(rope.getCos()) / (rope.getAdjacent() ? 1 : 2),
                        static_cast<int64_t>(std::gcd(rope.getBefore(), rope.getAfter())));
      })
      .Case([](graph::AppendOp append) { return append.getType().getHeadSize(); })
      .Case([](graph::FilterOp filter) { return filter.groupSize(); })
      .Case<graph::SlotAddOp, graph::SlotMulOp>(SlotSize)
      .Case([](graph::CombineOp combine) { return Width(combine.getType()); })
      .Default([](mlir::Operation*) { return 0; });
}

// A column in every lane, since a GPU selects lane by lane.
Val InLanes(Val column, int lanes) { return Convert(column.value(), I32).As(I32[lanes]); }

}  // namespace

int64_t ColumnGranule(mlir::Value value) {
  int64_t granule = kRowLanes;
  for (const mlir::Value part : Ancestry(value)) {
    if (auto rope = part.getDefiningOp<graph::RopeOp>())
      granule = std::lcm(granule, rope.headSize());
    auto cache = mlir::dyn_cast<graph::CacheType>(part.getType());
    if (cache && cache.getElement().isInteger()) granule = std::lcm(granule, cache.getHeadSize());
  }
  return granule;
}

int64_t GroupRun(mlir::Value value) {
  int64_t run = 0;
  for (mlir::Operation* norm : GroupedNorms(value)) run = std::gcd(run, SumSize(norm));
  return run;
}

bool NeedsWholeRow(mlir::Value value) { return llvm::any_of(Ancestry(value), SumsWholeRow); }

Val ZeroPadding(Val vector, Val column, int64_t width) {
  if (width % vector.lanes() == 0) return vector;
  return Select(Iota(I32[vector.lanes()]) < Convert(width - column, I32), vector, 0);
}

int Row::Lanes(mlir::Value value) const {
  int64_t lanes = task_.lanes;
  for (const mlir::Value part : Ancestry(value)) {
    if (mlir::Operation* op = part.getDefiningOp()) lanes = std::gcd(lanes, Seam(op));
  }
  return static_cast<int>(lanes);
}

void Row::Measure(mlir::Value value, const Team& team) {
  for (const mlir::Value part : Ancestry(value)) {
    mlir::Operation* op = part.getDefiningOp();
    if (!SumsWholeRow(part) || statistics_.contains(op)) continue;
    Measure(op->getOperand(0), team);
    const Val statistic = Statistic(op, 0, team);
    statistics_[op] = statistic;
  }
}

void Row::Within(mlir::Value value, Val first, int64_t count, llvm::function_ref<void()> body,
                 const Team& team) {
  const auto outer = statistics_;
  for (mlir::Operation* norm : GroupedNorms(value)) {
    if (SumSize(norm) % count != 0) continue;
    const Val factor = Statistic(norm, Min(first, Width(value) - 1), team);
    statistics_[norm] = factor;
  }
  body();
  statistics_ = outer;
}

Val Row::Elsewhere(mlir::Value value, Val column, int lanes, int64_t run) {
  const auto outer = statistics_;
  for (const auto& [op, statistic] : outer) {
    if (IsGroupedNorm(op) && (run == 0 || SumSize(op) % run != 0)) statistics_.erase(op);
  }
  const Val vector = At(value, column, lanes);
  statistics_ = outer;
  return vector;
}

Val Row::Statistic(mlir::Operation* op, Val column, const Team& team) {
  auto norm = mlir::dyn_cast<graph::RmsNormOp>(op);
  const mlir::Value input = op->getOperand(0);
  const int64_t size = SumSize(op);
  const int lanes = Lanes(op->getResult(0));
  const Val first = column / size * size;
  Vals sums = {Val(0).As(F32[lanes])};
  For(first + team.member * lanes, first + size, team.size * lanes, sums, [&](Val at) {
    const Val x = ZeroPadding(Elsewhere(input, at, lanes, size), at, Width(input));
    sums[0] = norm ? Fma(x, x, sums[0]) : sums[0] + x;
  });
  const Val mean = team.fold(Fold(sums[0], Sum), Sum) / size;
  if (!norm) return mean;
  // An overflow must reach the logits as NaN, and not pass for a row of zeros.
  return NanUnlessFinite(mean, 1 / Sqrt(mean + norm.getEpsilon().convertToFloat()));
}

void Row::ForVectors(mlir::Value value, Val begin, Val end,
                     llvm::function_ref<void(Val column, Val vector)> body, const Team& team) {
  Measure(value, team);
  const int lanes = Lanes(value);
  const auto vectors = [&](Val from, Val to) {
    For(from + team.member * lanes, to, team.size * lanes,
        [&](Val column) { body(column, At(value, column, lanes)); });
  };
  const int64_t run = GroupRun(value);
  if (run == 0) return vectors(begin, end);
  For(begin / run * run, end, run, [&](Val first) {
    Within(value, first, run, [&] { vectors(Max(first, begin), Min(first + run, end)); }, team);
  });
}

void Row::Write(mlir::Value value, mlir::Value output, Val begin, Val end, const Team& team) {
  const int lanes = Lanes(value);
  if (auto argmax = value.getDefiningOp<graph::ArgmaxOp>()) {
    return Nominate(task_, argmax, row_, begin, end, lanes,
                    [&](Val column) { return At(argmax.getInput(), column, lanes); });
  }
  auto append = value.getDefiningOp<graph::AppendOp>();
  if (!append) {
    const Val address = task_.RowAddress(output, row_);
    return ForVectors(
        value, begin, end, [&](Val column, Val x) { Store(address + column * 4, x); }, team);
  }
  const CacheView cache(task_, append.getCache());
  const Val position = task_.Index(append.getPositions(), row_);
  if (!cache.quantized()) {
    return ForVectors(
        value, begin, end, [&](Val column, Val x) { cache.Write(row_, position, column, x); },
        team);
  }
  Measure(value);
  const int64_t size = append.getType().getHeadSize();
  For(begin, end, size, [&](Val head) {
    Within(value, head, size, [&] {
      cache.Quantize(row_, position, head, lanes,
                     [&](Val column) { return At(value, column, lanes); });
    });
  });
}

void Row::Keep(kernel::FusedMatmulOp matmul, const Team& team) {
  const mlir::ValueRange kept = matmul.kept();
  for (const auto [value, result] : llvm::zip(kept, matmul.getResults().take_back(kept.size()))) {
    Write(value, result, 0, Width(value), team);
  }
}

Val Row::Operand(mlir::Operation* op, int index, Val column, int lanes) {
  const mlir::Value operand = op->getOperand(index);
  const int64_t width = Width(operand);
  if (width == Width(op->getResult(0))) return At(operand, column, lanes);
  if (width == 1) return Elsewhere(operand, 0, 1).As(F32[lanes]);
  return Elsewhere(operand, column % width, lanes);
}

Val Row::Rope(graph::RopeOp rope, Val column, int lanes) {
  const int64_t turning = Width(rope.getCos());
  const bool whole = rope.passing() == 0;
  const Val within = column % rope.headSize() - rope.getBefore();
  // Columns that only pass go through the motions of the nearest that turn.
  const Val angle = whole ? within : Min(Max(within, 0), turning - lanes);
  const int64_t distance = rope.getAdjacent() ? 1 : turning / 2;
  const Val x = At(rope.getInput(), column, lanes);
  Val partner;
  if (distance < lanes) {
    partner = Permute(x, lanes, [](int i) { return i ^ 1; });
  } else {
    const Val first = (rope.getAdjacent() ? angle % 2 : angle) < distance;
    const Val own = whole ? column : column - within + angle;
    partner = Elsewhere(rope.getInput(), own + Select(first, distance, -distance), lanes,
                        rope.headSize());
  }
  const Val straight = x * Elsewhere(rope.getCos(), angle, lanes);
  const Val turned = Fma(partner, Elsewhere(rope.getSin(), angle, lanes), straight);
  return whole ? turned : Select(Equal(InLanes(angle - within, lanes), 0), turned, x);
}

Val Row::Concat(graph::ConcatOp concat, Val column, int lanes) {
  const int64_t left = GroupSize(concat, concat.getLhs());
  const int64_t right = GroupSize(concat, concat.getRhs());
  const Val group = column / (left + right);
  const Val within = column % (left + right);
  const Val a = Elsewhere(concat.getLhs(), group * left + Min(within, left - lanes), lanes);
  const Val b = Elsewhere(concat.getRhs(), group * right + Max(within - left, 0), lanes);
  return Select(InLanes(within, lanes) < left, a, b);
}

Val Row::Filter(graph::FilterOp filter, Val column, int lanes) {
  const Val first_row = SequenceOf(task_, row_).first;
  Val sum = Val(0).As(F32[lanes]);
  for (int64_t back = 0; std::cmp_less(back, filter.getCount()); ++back) {
    const int64_t tap = static_cast<int64_t>(filter.getFirst()) + back;
    const Val at = column + tap * Width(filter.getInput());
    const Val change = At(filter.getChanges(), at / filter.groupSize(), 1).As(F32[lanes]);
    const Val row = task_.RowAddress(filter.getInput(), Max(row_ - back, first_row));
    const Val x = Load(F32[lanes], row + column * 4);
    sum =
        Select(row_ - back < first_row, sum, Fma(x, At(filter.getTaps(), at, lanes) + change, sum));
  }
  return sum;
}

Val Row::SlotEntry(mlir::Operation* op, Val column, int lanes) {
  const mlir::Value table = op->getOperand(1);
  const auto type = mlir::cast<graph::WeightType>(table.getType());
  const Val id = ToId(Elsewhere(op->getOperand(2), column / SlotSize(op), 1), type.getRows());
  const Val entry = task_.places.at(table) + id * Layout::Of(type).Bytes(1, type.getWidth());
  if (type.getWidth() == 1) return Load(F32, entry).As(F32[lanes]);
  return Load(F32[lanes], entry + column % SlotSize(op) * 4);
}

Val Row::At(mlir::Value value, Val column, int lanes) {
  const auto read = [&](Val address) { return Load(F32[lanes], address + column * 4); };
  if (bound_.contains(value)) return bound_[value](column, lanes);
  mlir::Operation* op = value.getDefiningOp();
  if (op == nullptr) {
    return read(graph::IsRows(value.getType()) ? task_.RowAddress(value, row_)
                                               : task_.places.at(value));
  }
  const auto operand = [&](int index) { return Operand(op, index, column, lanes); };
  const auto statistic = [&] {
    return statistics_.contains(op) ? statistics_.at(op) : Statistic(op, column, {});
  };
  return llvm::TypeSwitch<mlir::Operation*, Val>(op)
      .Case<graph::AppendOp, graph::BroadcastOp>([&](auto) { return operand(0); })
      .Case([&](graph::AddOp) { return operand(0) + operand(1); })
      .Case([&](graph::MulOp) { return operand(0) * operand(1); })
      .Case([&](graph::ScaleOp scale) { return operand(0) * scale.getFactor().convertToFloat(); })
      .Case([&](graph::ShiftOp shift) { return operand(0) + shift.getAmount().convertToFloat(); })
      .Case([&](graph::ClampOp clamp) {
        return Min(clamp.getHigh().convertToFloat(),
                   Max(clamp.getLow().convertToFloat(), operand(0)));
      })
      .Case([&](graph::RmsNormOp) { return operand(0) * statistic(); })
      .Case([&](graph::CenterOp) { return operand(0) - statistic(); })
      .Case([&](graph::SinOp) { return Sine(operand(0), 0); })
      .Case([&](graph::CosOp) { return Sine(operand(0), 1); })
      .Case([&](graph::ExpOp) { return Exp(operand(0)); })
      .Case([&](graph::TanhOp) { return Tanh(operand(0)); })
      .Case([&](graph::SoftplusOp) { return Softplus(operand(0)); })
      .Case([&](graph::SigmoidOp) { return Sigmoid(operand(0)); })
      .Case([&](graph::GeluOp) { return Gelu(operand(0)); })
      .Case([&](graph::SiluOp) { return Silu(operand(0)); })
      .Case([&](graph::RopeOp rope) { return Rope(rope, column, lanes); })
      .Case([&](graph::ConcatOp concat) { return Concat(concat, column, lanes); })
      .Case([&](graph::FilterOp filter) { return Filter(filter, column, lanes); })
      .Case([&](graph::SliceOp slice) {
        const int64_t size = GroupSize(slice, slice);
        const Val start = column / size * GroupSize(slice, slice.getInput()) + column % size;
        return Elsewhere(slice.getInput(),
                         (slice.getGroups() > 1 ? start : column) + slice.getOffset(), lanes);
      })
      .Case([&](graph::SlotAddOp) { return operand(0) + SlotEntry(op, column, lanes); })
      .Case([&](graph::SlotMulOp) { return operand(0) * SlotEntry(op, column, lanes); })
      .Case([&](graph::CombineOp combine) {
        Val sum = Val(0).As(F32[lanes]);
        for (int64_t slot = 0; slot < Width(combine.getShares()); ++slot) {
          const Val x = Elsewhere(combine.getInput(), column + slot * Width(value), lanes);
          sum = Fma(x, Elsewhere(combine.getShares(), slot, 1), sum);
        }
        return sum;
      })
      .Case([&](graph::TakeRowsOp take) {
        return read(task_.RowAddress(take.getInput(), task_.Index(take.getIndices(), row_)));
      })
      .Case([&](graph::TakeColumnsOp take) {
        // The padding may hold anything, and must not lead out of the row.
        const Val order = Elsewhere(take.getRhs(), column, lanes);
        Vals taken;
        for (int i = 0; i < lanes; ++i) {
          taken.push_back(Elsewhere(take.getLhs(), ToId(Lane(order, i), Width(value)), 1));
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
