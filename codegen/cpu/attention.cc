// Attention by blockwise softmax. A block is a page of the cache. Each has its own maximum, sum and
// output, and blocks fold in from left to right, so a row's result depends on nothing but its own
// sequence. A task takes a few rows and the query heads that share one cached head, and visits each
// block once for all of them.
#include <bit>
#include <limits>
#include <numeric>

#include "codegen/cache.h"
#include "codegen/cpu/kernels.h"
#include "codegen/math.h"

namespace lathe::cpu {
namespace {

constexpr int kBlock = kPagePositions;
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

class Attention {
 public:
  Attention(kernel::AttentionOp op, const Target& target)
      : op_(op),
        size_(op.getKeys().getType().getHeadSize()),
        sharing_(graph::Width(op.getQueries()) / graph::Width(op.getKeys())),
        lanes_(target.lanes),
        accumulators_(target.registers * 3 / 4),
        heads_(LargestDivisor(sharing_, accumulators_ / 2)),
        statistics_(F32[std::bit_ceil<unsigned>(heads_)]) {}

  int64_t units() { return graph::Width(op_.getQueries()) / size_ / heads_; }

  void Emit(Task& task, int64_t task_rows) {
    const int64_t state_bytes = kOutputs + heads_ * size_ * 4;
    const Val states = task.scratch.Take(task_rows * state_bytes);
    const auto state = [&](Val row) { return states + (row - task.first_row) * state_bytes; };
    shares_ = task.scratch.Take(heads_ * kBlock * 4);
    block_state_ = task.scratch.Take(kOutputs);

    Vals range = {Val(std::numeric_limits<int64_t>::max()).As(I64), Val(0).As(I64)};
    For(task.first_row, task.end_row, 1, range, [&](Val row) {
      const auto [begin, end] = Visible(task, row);
      range = {Min(range[0], begin), Max(range[1], end)};
      Start(state(row));
    });
    For(range[0] / kBlock, (range[1] + (kBlock - 1)) / kBlock, 1, [&](Val block) {
      task.ForRows([&](Val row) {
        const auto [begin, end] = Visible(task, row);
        const Slots slots = {Max(begin - block * kBlock, 0), Min(end - block * kBlock, kBlock)};
        If(slots.begin < slots.end, [&] {
          Score(task, row, block, slots);
          Normalize(slots);
          FoldStatistics(state(row));
          Mix(task, row, block, slots, state(row));
        });
      });
    });
    task.ForRows([&](Val row) { Finish(task, row, state(row)); });
  }

 private:
  // A state is a maximum and a sum per head, then each head's output.
  static constexpr int kMaxima = 0;
  static constexpr int kSums = 64;
  static constexpr int kOutputs = 128;

  struct Slots {
    Val begin;
    Val end;
  };

  Slots Visible(const Task& task, Val row) {
    const Val end = task.Index(op_.getPositions(), row) + 1;
    return {op_.getWindow() == 0 ? Val(0).As(I64) : Max(end - op_.getWindow(), 0), end};
  }

  Val HeadsOf(const Task& task, mlir::Value rows, Val row) const {
    return task.RowAddress(rows, row) + task.unit * (heads_ * size_ * 4);
  }
  Val CachedHead(const Task& task) const { return task.unit / (sharing_ / heads_); }
  int output_lanes() const { return static_cast<int>(std::gcd(size_, lanes_)); }

  void Start(Val state) {
    Store(state + kMaxima, Val(kMinusInfinity).As(statistics_));
    Store(state + kSums, Val(0).As(statistics_));
    For(0, heads_ * size_, output_lanes(),
        [&](Val i) { Store(state + kOutputs + i * 4, Val(0).As(F32[output_lanes()])); });
  }

  // A register tile: sums[head * vectors + v] adds up factors[head][k] * vector(k, v) over k.
  Vals Product(Val factors, int64_t head_stride, Val begin, Val end, int vectors, int lanes,
               llvm::function_ref<Val(Val k, int v)> vector) const {
    Vals sums(heads_ * vectors, Val(0).As(F32[lanes]));
    For(begin, end, 1, sums, [&](Val k) {
      Vals operands;
      for (int v = 0; v < vectors; ++v) operands.push_back(vector(k, v));
      for (int h = 0; h < heads_; ++h) {
        const Val factor = Load(F32, factors + k * 4 + h * head_stride * 4).As(F32[lanes]);
        for (int v = 0; v < vectors; ++v) {
          sums[h * vectors + v] = Fma(factor, operands[v], sums[h * vectors + v]);
        }
      }
    });
    return sums;
  }

  void Score(const Task& task, Val row, Val block, Slots slots) {
    const CacheView keys(task, op_.getKeys());
    const Val head = keys.Head(row, block, CachedHead(task));
    const Val queries = HeadsOf(task, op_.getQueries(), row);
    const int vectors = LargestDivisor(kBlock / lanes_, accumulators_ / heads_);
    const int step = vectors * lanes_;
    For(slots.begin / step * step, slots.end, step, [&](Val slot) {
      const Val first = keys.Address(head, slot, 0);
      const Vals scores = Product(queries, size_, 0, size_, vectors, lanes_, [&](Val k, int v) {
        return keys.Read(keys.Address(first, v * lanes_, k), lanes_);
      });
      for (const auto& [i, score] : llvm::enumerate(scores)) {
        Store(shares_ + slot * 4 + (i / vectors * kBlock + i % vectors * lanes_) * 4, score);
      }
    });
  }

  // Turns the block's scores into exp(score - maximum). Slots that the row cannot see are replaced,
  // not multiplied away, since they may hold anything.
  void Normalize(Slots slots) {
    const Val index = Iota(I32[kBlock]);
    const Val visible = (index >= Convert(slots.begin, I32)) & (index < Convert(slots.end, I32));
    For(heads_, [&](Val h) {
      const Val address = shares_ + h * (kBlock * 4);
      const Val scaled = Load(F32[kBlock], address) * op_.getScale().convertToFloat();
      const Val scores = Select(visible, scaled, kMinusInfinity);
      const Val maximum = Fold(scores, Max);
      Store(address, scores);
      Vals sum = {Val(0).As(F32[2 * lanes_])};
      For(0, kBlock, 2 * lanes_, sum, [&](Val slot) {
        const Val share = Exp(Load(F32[2 * lanes_], address + slot * 4) - maximum);
        Store(address + slot * 4, share);
        sum[0] = sum[0] + share;
      });
      Store(block_state_ + kMaxima + h * 4, maximum);
      Store(block_state_ + kSums + h * 4, Fold(sum[0], Sum));
    });
  }

  // Leaves the factors for the old and the new outputs in place of the block's own statistics.
  void FoldStatistics(Val state) {
    const Val old_maximum = Load(statistics_, state + kMaxima);
    const Val new_maximum = Load(statistics_, block_state_ + kMaxima);
    const Val maximum = Max(old_maximum, new_maximum);
    const Val old_factor = Exp(old_maximum - maximum);
    const Val new_factor = Exp(new_maximum - maximum);
    const Val old_sum = Load(statistics_, state + kSums) * old_factor;
    Store(state + kSums, Fma(Load(statistics_, block_state_ + kSums), new_factor, old_sum));
    Store(state + kMaxima, maximum);
    Store(block_state_ + kMaxima, old_factor);
    Store(block_state_ + kSums, new_factor);
  }

  void Mix(const Task& task, Val row, Val block, Slots slots, Val state) {
    const CacheView values(task, op_.getValues());
    const Val head = values.Head(row, block, CachedHead(task));
    const int lanes = output_lanes();
    const int vectors = LargestDivisor(size_ / lanes, accumulators_ / heads_);
    For(0, size_, vectors * lanes, [&](Val dimension) {
      const Val first = values.Address(head, 0, dimension);
      const Vals mixed = Product(
          shares_, kBlock, slots.begin, slots.end, vectors, lanes,
          [&](Val k, int v) { return values.Read(values.Address(first, k, v * lanes), lanes); });
      for (const auto& [i, fresh] : llvm::enumerate(mixed)) {
        const size_t h = i / vectors;
        const Val address =
            state + dimension * 4 + (kOutputs + (h * size_ + i % vectors * lanes) * 4);
        const Val old = Load(F32[lanes], address) * Load(F32, block_state_ + (kMaxima + h * 4));
        Store(address, Fma(fresh, Load(F32, block_state_ + (kSums + h * 4)), old));
      }
    });
  }

  void Finish(const Task& task, Val row, Val state) {
    const Val out = HeadsOf(task, op_.getResult(), row);
    For(heads_, [&](Val h) {
      const Val inverse = 1 / Load(F32, state + kSums + h * 4);
      For(h * size_, (h + 1) * size_, output_lanes(), [&](Val i) {
        Store(out + i * 4, Load(F32[output_lanes()], state + kOutputs + i * 4) * inverse);
      });
    });
  }

  kernel::AttentionOp op_;
  int64_t size_;     // Of a head.
  int64_t sharing_;  // Query heads per cached head.
  int lanes_;
  int accumulators_;
  int heads_;  // Query heads per task.
  Type statistics_;
  Val shares_;
  Val block_state_;
};

}  // namespace

void EmitAttention(kernel::AttentionOp attention, const Target& target, KernelEmitter& emitter) {
  Attention schedule(attention, target);
  const int64_t task_rows = emitter.schedule().getTaskRows();
  emitter.AddStage({"", schedule.units(), task_rows},
                   [&](Task& task) { schedule.Emit(task, task_rows); });
}

}  // namespace lathe::cpu
