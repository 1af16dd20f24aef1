// Experts are ordered by their key, highest first, and then by their number. Each pass over the row
// finds the next one in that order, so none has to be struck out.
#include "codegen/route.h"

#include <bit>
#include <limits>
#include <optional>

#include "codegen/math.h"
#include "codegen/slots.h"

namespace lathe::emit {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Both are F32, which is what a team folds.
struct Candidate {
  Val key;
  Val id;
};

class Router {
 public:
  Router(const Task& task, graph::RouteOp op, Val row, const Team& team)
      : task_(task),
        op_(op),
        row_(row),
        team_(team),
        vector_(F32[task.lanes]),
        experts_(graph::Width(op.getLogits())),
        group_size_(experts_ / static_cast<int64_t>(op.getGroups())) {}

  void Emit() {
    const Val witness = Reduce(Sum, 0.0, [&](Val at) {
      return Logits(at, task_.lanes) * 0 + (op_.getBias() ? Biases(at) * 0 : 0.0);
    });
    if (!op_.getSigmoid()) {
      largest_ = Reduce(Max, -kInfinity, [&](Val at) { return Logits(at, task_.lanes); });
      total_ = Reduce(Sum, 0.0, [&](Val at) { return Exp(Logits(at, task_.lanes) - largest_); });
    }
    std::optional<Val> groups;
    if (grouped()) groups = BestGroups();

    const int slots = static_cast<int>(graph::Width(op_.getIds()));
    const int lanes = static_cast<int>(std::bit_ceil<unsigned>(slots));
    // The last candidate's key and id, and the scores so far.
    Vals state = {Val(kInfinity).As(F32), Val(0).As(F32), Val(0).As(F32[lanes])};
    For(0, slots, 1, state, [&](Val slot) {
      const Candidate next = After({state[0], state[1]}, 0, experts_, groups);
      const Val score = Score(Logits(ToId(next.id, experts_), 1));
      state = {next.key, next.id,
               Select(Equal(Iota(I32[lanes]), Convert(slot, I32)), score, state[2])};
      If(team_.member < Val(1).As(I64),
         [&] { Store(task_.RowAddress(op_.getIds(), row_) + slot * 4, next.id); });
    });
    Val shares = state[2];
    if (op_.getNormalize()) shares = shares / (Fold(shares, Sum) + 1e-20);
    shares = shares * op_.getFactor().convertToFloat() + witness;
    If(team_.member < Val(1).As(I64), [&] {
      const Val address = task_.RowAddress(op_.getShares(), row_);
      for (int slot = 0; slot < slots; ++slot) Store(address + 4 * slot, Lane(shares, slot));
    });
  }

 private:
  bool grouped() { return op_.getGroupsUsed() < op_.getGroups(); }
  Val Ids(Val at) const { return Iota(I32[task_.lanes]) + Convert(at, I32); }
  Val Biases(Val at) { return Load(vector_, task_.places.at(op_.getBias()) + at * 4); }
  Val Logits(Val at, int lanes) {
    return Load(F32[lanes], task_.RowAddress(op_.getLogits(), row_) + at * 4);
  }
  Val Score(Val logits) {
    return op_.getSigmoid() ? Sigmoid(logits) : Exp(logits - largest_) / total_;
  }

  // Scores rise with their logits, which serve as keys unless something is added to them.
  Val Keys(Val at) {
    const Val logits = Logits(at, task_.lanes);
    if (op_.getBias()) return Score(logits) + Biases(at);
    return grouped() ? Score(logits) : logits;
  }

  // Visits this member's vectors, among those that hold a range of experts.
  void ForVectors(Val begin, Val end, Vals& carried, llvm::function_ref<void(Val at)> body) const {
    For((begin / task_.lanes + team_.member) * task_.lanes, end, team_.size * task_.lanes, carried,
        body);
  }
  Val FoldAll(Val vector, Team::Combine combine) const {
    return team_.fold(Fold(vector, combine), combine);
  }

  Val Reduce(Team::Combine combine, Val neutral, llvm::function_ref<Val(Val at)> term) const {
    Vals all = {neutral.As(vector_)};
    ForVectors(0, experts_, all, [&](Val at) {
      all[0] = combine(all[0], Select(Ids(at) < experts_, term(at), neutral));
    });
    return FoldAll(all[0], combine);
  }

  // The next in order within a range, and within the groups whose bits are set.
  Candidate After(Candidate last, Val begin, Val end, std::optional<Val> groups = {}) {
    Vals best = {Val(-kInfinity).As(vector_), Val(experts_ - 1).As(vector_)};
    ForVectors(begin, end, best, [&](Val at) {
      const Val keys = Keys(at);
      const Val ids = Convert(Ids(at), F32);
      Val better = (keys < last.key) | (Equal(keys, last.key) & (ids > last.id));
      better = better & (keys > best[0]) & (Ids(at) >= Convert(begin, I32)) &
               (Ids(at) < Convert(end, I32));
      if (groups) {
        better = better & Equal((*groups >> (Min(Ids(at), experts_ - 1) / group_size_)) & 1, 1);
      }
      best = {Select(better, keys, best[0]), Select(better, ids, best[1])};
    });
    const Val key = FoldAll(best[0], Max);
    return {key, FoldAll(Select(Equal(best[0], key), best[1], experts_ - 1), Min)};
  }

  // An I32 with a bit for each group that fewer than `groups_used` others come before.
  Val BestGroups() {
    const int groups = static_cast<int>(op_.getGroups());
    const int lanes = static_cast<int>(std::bit_ceil<unsigned>(groups));
    const Val numbers = Iota(I32[lanes]);
    Vals worth = {Val(-kInfinity).As(F32[lanes])};
    For(0, groups, 1, worth, [&](Val group) {
      const Val begin = group * group_size_;
      const Candidate first = After({kInfinity, 0.0}, begin, begin + group_size_);
      const Candidate second = After(first, begin, begin + group_size_);
      worth[0] = Select(Equal(numbers, Convert(group, I32)), first.key + second.key, worth[0]);
    });
    Val rank = Val(0).As(I32[lanes]);
    for (int group = 0; group < groups; ++group) {
      const Val rival = Lane(worth[0], group);
      rank =
          Select((rival > worth[0]) | (Equal(rival, worth[0]) & (numbers > group)), rank + 1, rank);
    }
    return Fold(Select(rank < op_.getGroupsUsed(), 1 << numbers, 0), Sum);
  }

  const Task& task_;
  graph::RouteOp op_;
  Val row_;
  const Team& team_;
  Type vector_;
  int64_t experts_;
  int64_t group_size_;
  Val largest_;  // Of the logits, and
  Val total_;    // the divisor of the softmax.
};

}  // namespace

void Route(const Task& task, graph::RouteOp op, Val row, const Team& team) {
  Router(task, op, row, team).Emit();
}

}  // namespace lathe::emit
