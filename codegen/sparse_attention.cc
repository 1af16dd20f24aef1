#include "codegen/sparse_attention.h"

#include <limits>
#include <numeric>

#include "codegen/cache.h"
#include "codegen/math.h"

namespace lathe::emit {
namespace {

using graph::Width;
constexpr int32_t kLowestRank = std::numeric_limits<int32_t>::min();

void Relevance(const Task& task, graph::RelevanceOp op, Val row) {
  constexpr Type kVector = F32[kRowLanes];
  For(0, 4 * task.span, 4 * kRowLanes, [&](Val offset) {
    Vals sum = {Val(0).As(kVector)};
    For(0, Width(op.getInput()), 1, sum, [&](Val head) {
      const Val score = Load(kVector, task.ScoresAddress(op.getInput(), row, head) + offset);
      sum[0] = sum[0] + Max(0, score) * Load(F32, task.RowAddress(op.getWeights(), row) + head * 4);
    });
    Store(task.ScoresAddress(op, row) + offset, sum[0]);
  });
}

void Keep(const Task& task, graph::KeepOp op, Val row) {
  const Attended attended(task, row, op.getPositions(), op.getSelection());
  const Val from = task.ScoresAddress(op.getInput(), row, task.unit);
  const Val to = task.ScoresAddress(op, row, task.unit);
  For(task.span, [&](Val j) { Store(to + j * 4, -std::numeric_limits<double>::infinity()); });
  For(attended.count(), [&](Val entry) {
    const Val j = attended.Position(entry);
    Store(to + j * 4, attended.Checked(Load(F32, from + j * 4)));
  });
}

// The scores of one row's positions from `first` on, which lie in one page.
void Rate(const Task& task, kernel::IndexerOp op, IndexerTile tile, Val row, Val first) {
  const CacheView keys(task, op.getKeys());
  const int64_t size = Width(op.getKeys());
  const int heads = LargestDivisor(Width(op.getWeights()), tile.heads);
  const int depth = static_cast<int>(std::gcd(size, tile.depth));
  const Val page = keys.Head(row, first / kPagePositions, 0);
  const Val slot = first % kPagePositions;
  const Val zeros = Val(0).As(F32[tile.lanes]);
  Vals totals(tile.vectors, zeros);
  For(0, Width(op.getWeights()), heads, totals, [&](Val head) {
    const Val queries = task.RowAddress(op.getQueries(), row) + head * (4 * size);
    Vals sums(heads * tile.vectors, zeros);
    For(0, size, depth, sums, [&](Val dimension) {
      const Val start = keys.Address(page, slot, dimension);
      Vals operands;
      for (int i = 0; i < depth * tile.vectors; ++i) {
        const Val address = keys.Address(start, i % tile.vectors * tile.lanes, i / tile.vectors);
        operands.push_back(keys.Read(address, tile.lanes));
      }
      for (int h = 0; h < heads; ++h) {
        const Val query = Load(F32[depth], queries + dimension * 4 + 4 * h * size);
        for (int i = 0; i < depth * tile.vectors; ++i) {
          Val& sum = sums[h * tile.vectors + i % tile.vectors];
          sum = Fma(operands[i], Lane(query, i / tile.vectors), sum);
        }
      }
    });
    const Val weights = task.RowAddress(op.getWeights(), row) + head * 4;
    for (int i = 0; i < heads * tile.vectors; ++i) {
      Val& total = totals[i % tile.vectors];
      total = Fma(Max(0, sums[i]), Load(F32, weights + i / tile.vectors * 4), total);
    }
  });
  for (int v = 0; v < tile.vectors; ++v) {
    // A key's scale is positive, so it can wait until here.
    if (keys.quantized()) {
      totals[v] = totals[v] * Load(zeros.type(), keys.Scale(page, slot + v * tile.lanes));
    }
    Store(task.ScoresAddress(op, row) + first * 4 + 4 * v * tile.lanes, totals[v]);
  }
}

Val OneIf(Val condition) { return Select(condition, Val(1).As(I32), 0); }

}  // namespace

Attended::Attended(const Task& task, Val row, mlir::Value positions, mlir::Value selection)
    : end_(task.Index(positions, row) + 1), width_(selection ? Width(selection) : 0) {
  if (selection) selection_ = task.RowAddress(selection, row);
}

Val Attended::Position(Val entry) const {
  entry = Min(entry, count() - 1);
  if (width_ == 0) return entry;
  const Val named = Min(Max(Load(F32, selection_ + entry * 4), 0), 0x1p30);
  return Select(end_ > width_, Min(Convert(Convert(named, I32), I64), end_ - 1), entry);
}

Val Attended::Checked(Val x) const {
  return width_ == 0 ? x : NanUnlessFinite(Select(end_ > width_, Load(F32, selection_), 0), x);
}

void EmitIndexer(kernel::IndexerOp op, IndexerTile tile, KernelEmitter& emitter) {
  const int64_t turns = emitter.schedule().getTaskColumns();
  const int64_t strip = int64_t{tile.lanes} * tile.vectors;
  const int64_t work = Width(op.getQueries());
  const auto top_k = static_cast<int64_t>(op.getTopK());
  const StageShape shape = {"", turns, emitter.schedule().getTaskRows(), work * strip,
                            CeilDiv(work, turns)};
  emitter.AddStage(shape, [&](Task& task) {
    For(task.unit * strip, Select(task.span > top_k, task.span, 0), turns * strip, [&](Val first) {
      task.ForRows([&](Val row) {
        If(task.Index(op.getPositions(), row) >= Max(first, top_k),
           [&] { Rate(task, op, tile, row, first); });
      });
    });
  });
}

// Sixteen passes find the least rank that is selected, two bits at a time, by counting alone. Then
// each member lists what is selected in its own run of the positions.
void TopPositions(const Task& task, graph::TopPositionsOp op, Val row, const Team& team,
                  llvm::function_ref<Val(Val)> before) {
  const int64_t wanted = Width(op.getType());
  const int lanes = task.lanes;
  const Val end = task.Index(op.getPositions(), row) + 1;
  const Val scores = task.ScoresAddress(op.getInput(), row);
  const Val out = task.RowAddress(op, row);
  const Val zeros = Val(0).As(I32[lanes]);
  const auto seen = [&](Val j) { return Iota(I32[lanes]) < Convert(end - j, I32); };
  const auto read = [&](Val j) { return Load(F32[lanes], scores + j * 4); };
  const auto ranks = [&](Val j) { return Select(seen(j), OrderedBits(read(j)), kLowestRank); };

  const auto select = [&] {
    Vals least = {Val(kLowestRank).As(I32)};
    For(0, 32, 2, least, [&](Val known) {
      const Val step = Val(1).As(I32) << Convert(30 - known, I32);
      const Vals bounds = {least[0] + step, least[0] + step * 2, least[0] + step * 3};
      Vals counts(bounds.size(), zeros);
      For(team.member * lanes, end, team.size * lanes, counts, [&](Val j) {
        const Val rank = ranks(j);
        for (auto [count, bound] : llvm::zip(counts, bounds)) count = count + OneIf(rank >= bound);
      });
      for (auto [count, bound] : llvm::zip(counts, bounds)) {
        least[0] = Select(team.fold(Fold(count, Sum), Sum) >= wanted, bound, least[0]);
      }
    });

    const Val each = (end / (team.size * lanes) + 1) * lanes;
    const Val first = team.member * each;
    const Val last = Min(first + each, end);
    Vals own(3, zeros);  // How many lie above it, how many tie with it, and the largest magnitude.
    For(first, last, lanes, own, [&](Val j) {
      const Val rank = ranks(j);
      own = {own[0] + OneIf(rank > least[0]), own[1] + OneIf(Equal(rank, least[0])),
             Max(own[2], Select(seen(j), Bitcast(Abs(read(j)), I32), 0))};
    });
    const Val above = Fold(own[0], Sum);
    const Val largest = Bitcast(team.fold(Fold(own[2], Max), Max), F32);
    const Val room = wanted - team.fold(above, Sum);
    const Val earlier_ties = before(Fold(own[1], Sum));
    Vals state = {before(above) + Min(earlier_ties, room), room - earlier_ties};
    For(first, last, 1, state, [&](Val j) {
      const Val rank = OrderedBits(Load(F32, scores + j * 4));
      const Val tied = Equal(rank, least[0]);
      const Val taken = (rank > least[0]) | (tied & (state[1] > 0));
      If(taken, [&] {
        Store(out + Convert(state[0], I64) * 4, NanUnlessFinite(largest, Convert(j, F32)));
      });
      state = {state[0] + OneIf(taken), state[1] - OneIf(tied)};
    });
  };
  If(end > wanted, select, [&] {
    For(team.member, wanted, team.size, [&](Val j) { Store(out + j * 4, Convert(j, F32)); });
  });
}

void EmitPlainSparse(mlir::Operation* op, KernelEmitter& emitter) {
  auto keep = mlir::dyn_cast<graph::KeepOp>(op);
  emitter.AddStage({"", keep ? Width(keep.getType()) : 1, 1, 0, 256}, [&](Task& task) {
    if (keep) return Keep(task, keep, task.first_row);
    if (auto relevance = mlir::dyn_cast<graph::RelevanceOp>(op)) {
      return Relevance(task, relevance, task.first_row);
    }
    TopPositions(task, mlir::cast<graph::TopPositionsOp>(op), task.first_row, Team(),
                 [](Val) { return Val(0).As(I32); });
  });
}

}  // namespace lathe::emit
