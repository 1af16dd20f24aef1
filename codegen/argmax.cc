#include "codegen/argmax.h"

#include <limits>

#include "codegen/math.h"

namespace lathe::emit {
namespace {

constexpr int32_t kLowest = std::numeric_limits<int32_t>::min();
constexpr int32_t kHighest = std::numeric_limits<int32_t>::max();
constexpr int kNomineeBytes = 8;

// What is not finite ranks highest, so that it always wins.
Val Rank(Val x) { return Select(Bitcast(Abs(x), I32) < 0x7F800000, OrderedBits(x), kHighest); }

// `best` is a rank and its column. Columns come in order, so the first of equals stays.
void Consider(Vals& best, Val rank, Val column) {
  best = {Max(rank, best[0]), Select(rank > best[0], column, best[1])};
}

Vals Winner(const Vals& best, llvm::function_ref<Val(Val, Team::Combine)> fold) {
  const Val rank = fold(best[0], Max);
  return {rank, fold(Select(Equal(best[0], rank), best[1], kHighest), Min)};
}

Val NomineeAddress(const Task& task, graph::ArgmaxOp argmax, Val row, Val column) {
  return task.workspace + row * NomineeBytes(argmax) + column / kRowLanes * kNomineeBytes;
}

}  // namespace

int64_t NomineeBytes(mlir::Operation* core) {
  int64_t strips = 0;
  core->walk([&](graph::ArgmaxOp op) { strips = CeilDiv(graph::Width(op.getInput()), kRowLanes); });
  return RoundUp(strips * kNomineeBytes, 64);
}

void Nominate(const Task& task, graph::ArgmaxOp argmax, Val row, Val begin, Val end, int lanes,
              llvm::function_ref<Val(Val column)> values) {
  Vals best(2, Val(kLowest).As(I32[lanes]));
  For(begin, end, lanes, best, [&](Val first) {
    const Val columns = Iota(I32[lanes]) + Convert(first, I32);
    const Val real = columns < graph::Width(argmax.getInput());
    Consider(best, Select(real, Rank(values(first)), kLowest), columns);
  });
  Store(NomineeAddress(task, argmax, row, begin),
        Concatenate(Winner(best, [](Val x, Team::Combine combine) { return Fold(x, combine); })));
}

void Choose(const Task& task, graph::ArgmaxOp argmax, mlir::Value output, int64_t strip,
            const Team& team) {
  Vals best(2, Val(kLowest).As(I32));
  For(team.member * strip, graph::Width(argmax.getInput()), team.size * strip, best,
      [&](Val begin) {
        const Val nominee = Load(I32[2], NomineeAddress(task, argmax, task.first_row, begin));
        Consider(best, Lane(nominee, 0), Lane(nominee, 1));
      });
  best = Winner(best, team.fold);
  If(Equal(team.member, 0), [&] {
    Store(task.places.at(output) + task.first_row * 4, Select(best[0] < kHighest, best[1], -1));
  });
}

}  // namespace lathe::emit
