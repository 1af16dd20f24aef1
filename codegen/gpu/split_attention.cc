// Attention for one row, split over positions so that a long context fills the GPU. Page p belongs
// to split p % splits, whatever the context's length, and a second stage folds the splits in order.
// A workgroup reads each of its pages once, for all the query heads that share it.
#include <bit>

#include "codegen/cache.h"
#include "codegen/gpu/heads.h"
#include "codegen/gpu/kernels.h"
#include "codegen/gpu/split_parts.h"

namespace lathe::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kSlots = kPagePositions;
constexpr int kSlotQuads = kSlots / kQuad;
// In the scores, a thread takes a quad of slots and one of this many slices of the dimensions.
constexpr int kSlices = kThreads / kSlotQuads;
// About twice the multiprocessors of a large GPU.
constexpr int kWantedGroups = 256;
// The query values that a workgroup has room for.
constexpr int kMostQueries = 2048;
// The loads that a thread may have in flight.
constexpr int kUnrolled = 16;

class SplitAttention {
 public:
  explicit SplitAttention(kernel::AttentionOp op)
      : heads_(op),
        together_(LargestDivisor(heads_.sharing, std::min(kSlices, kMostQueries / heads_.size))),
        splits_(std::clamp<int64_t>(kWantedGroups * together_ / heads_.count, 8, 32)),
        parts_(heads_.count, splits_, heads_.size),
        quads_(heads_.size / kQuad),
        slot_slices_(std::min<int>(std::bit_floor<unsigned>(kThreads / quads_), kSlotQuads)) {}

  int64_t RowBytes() const { return parts_.RowBytes(); }

  void Emit(GpuEmitter& emitter) {
    const int64_t work = 2 * together_ * heads_.size;
    emitter.AddGroupStage({"", heads_.count / together_ * splits_, 1, 0, CeilDiv(work, splits_)},
                          kThreads, [&](Task& task) { Split(task); });
    emitter.AddStage(parts_.FoldShape(), [&](Task& task) { FoldSplits(task); });
  }

 private:
  void Split(Task& task) {
    queries_ = {task.scratch.Take(4 * together_ * heads_.size), 4 * heads_.size};
    partial_ = task.scratch.Take(16 * kThreads * together_);
    shares_ = {task.scratch.Take(4 * together_ * kSlots), 4 * kSlots};
    statistics_ = {task.scratch.Take(4 * together_ * kSlotQuads), 4 * kSlotQuads};
    factors_ = task.scratch.Take(4 * together_);
    first_head_ = task.unit / splits_ * together_;
    visible_ = heads_.Visible(task, task.first_row);
    const Val split = task.unit % splits_;
    const Val first = visible_.first_page();
    const Val own = first + (split + splits_ - first % splits_) % splits_;
    If(own < visible_.end_page(), [&] {
      const Val queries =
          task.RowAddress(heads_.queries, task.first_row) + first_head_ * queries_.stride;
      For(Thread(), together_ * quads_, kThreads, [&](Val i) {
        SharedStore(queries_.offset + i * 16, Load(F32[kQuad], queries + i * 16));
      });
      Barrier();
      // Each head's output so far, then the maximum and a part of the sum of the thread's own head.
      Vals state(together_, Val(0).As(F32[kQuad]));
      state.push_back(Val(kHidden).As(F32));
      state.push_back(Val(0).As(F32));
      For(own, visible_.end_page(), splits_, state, [&](Val page) {
        Score(task, page);
        Normalize(page, state[together_], state[together_ + 1]);
        Mix(task, page, state);
      });
      Finish(task, split, state);
    });
  }

  Val CachedHead(const CacheView& cache, const Task& task, Val page) const {
    return cache.Head(task.first_row, page, first_head_ / heads_.sharing);
  }

  void Score(const Task& task, Val page) const {
    const CacheView keys(task, heads_.keys);
    const Val slice = Thread() / kSlotQuads;
    const Val first =
        keys.Address(CachedHead(keys, task, page), Thread() % kSlotQuads * kQuad, slice);
    Vals sums(together_, Val(0).As(F32[kQuad]));
    Unroll(heads_.size / kSlices, sums, [&](Val round, int i) {
      const Val start = keys.Address(first, 0, round * kSlices);
      const Val key = keys.Read(keys.Address(start, 0, i * kSlices), kQuad);
      const Val query = queries_.offset + (slice + round * kSlices) * 4;
      for (int h = 0; h < together_; ++h) {
        sums[h] =
            Fma(key, SharedLoad(F32, query + (h * queries_.stride + 4 * kSlices * i)), sums[h]);
      }
    });
    Spread(sums);
  }

  // The body's number is round + i.
  static void Unroll(int count, Vals& carried, llvm::function_ref<void(Val round, int i)> body) {
    const int step = LargestDivisor(count, kUnrolled);
    const auto run = [&](Val round) {
      for (int i = 0; i < step; ++i) body(round, i);
    };
    step == count ? run(0) : For(0, count, step, carried, run);
  }

  // Leaves each thread's quad for each head in shared memory.
  void Spread(const Vals& quads) const {
    for (int h = 0; h < together_; ++h) {
      SharedStore(partial_ + Thread() * 16 + h * (16 * kThreads), quads[h]);
    }
    Barrier();
  }

  // Adds up those of `count` threads, `step` apart.
  Val Gather(Val head, Val first, int count, int step) const {
    const Val start = partial_ + (head * kThreads + first) * 16;
    Val sum = SharedLoad(F32[kQuad], start);
    for (int i = 1; i < count; ++i) sum = sum + SharedLoad(F32[kQuad], start + i * step * 16);
    return sum;
  }

  // A thread takes a quad of one head's slots. Those beyond the heads repeat the last one's work.
  Val OwnHead() const { return Min(Thread() / kSlotQuads, together_ - 1); }
  void IfOwner(llvm::function_ref<void()> body) const {
    If(Thread() < together_ * kSlotQuads, body);
  }

  void Normalize(Val page, Val& maximum, Val& sum) const {
    const Val quad = Thread() % kSlotQuads;
    const Val seen = visible_.Holds(page * kSlots + quad * kQuad, kQuad);
    const Val scores =
        Select(seen, Gather(OwnHead(), quad, kSlices, kSlotQuads) * heads_.scale, kHidden);
    IfOwner([&] { SharedStore(statistics_.offset + Thread() * 4, Fold(scores, Max)); });
    Barrier();
    const Val maxima = SharedLoad(F32[kSlotQuads], statistics_.At(OwnHead(), 0).offset);
    const Val factor = Raise(maximum, Fold(maxima, Max));
    const Val shares = Select(seen, Exp(scores - maximum), 0);
    sum = Fma(sum, factor, Fold(shares, Sum));
    IfOwner([&] {
      SharedStore(shares_.offset + Thread() * 16, shares);
      If(Equal(quad, 0), [&] { SharedStore(factors_ + OwnHead() * 4, factor); });
    });
    Barrier();
  }

  // A thread takes a quad of dimensions and a slice of the slots.
  void Mix(const Task& task, Val page, Vals& outputs) const {
    const CacheView values(task, heads_.values);
    const Val head = CachedHead(values, task, page);
    const int each = kSlots / slot_slices_;
    const Val own = Thread() / quads_ % slot_slices_ * each;
    for (int h = 0; h < together_; ++h) outputs[h] = outputs[h] * SharedLoad(F32, factors_ + 4 * h);
    Unroll(each, outputs, [&](Val round, int i) {
      const Val first = own + round;
      // Slots past the row's own may hold NaN, which a share of zero would not cancel.
      const Val slot =
          heads_.InWindow(visible_, page, Min(first + i, visible_.end - page * kSlots - 1));
      const Val value = values.Read(values.Address(head, slot, Thread() % quads_ * kQuad), kQuad);
      for (int h = 0; h < together_; ++h) {
        const Val shares = SharedLoad(
            F32[kQuad], (shares_.offset + first * 4) + (h * shares_.stride + i / kQuad * 16));
        outputs[h] = Fma(value, Lane(shares, i % kQuad), outputs[h]);
      }
    });
  }

  void Finish(const Task& task, Val split, const Vals& state) const {
    IfOwner([&] { SharedStore(statistics_.offset + Thread() * 4, state[together_ + 1]); });
    Spread(state);
    For(Thread(), together_ * quads_, kThreads, [&](Val i) {
      Store(parts_.Address(task, first_head_ + i / quads_, split) + i % quads_ * 16,
            Gather(i / quads_, i % quads_, slot_slices_, quads_));
    });
    IfOwner([&] {
      If(Equal(Thread() % kSlotQuads, 0), [&] {
        const Val sum = Fold(SharedLoad(F32[kSlotQuads], statistics_.offset + Thread() * 4), Sum);
        parts_.StoreStatistics(parts_.Address(task, first_head_ + OwnHead(), split),
                               state[together_], sum);
      });
    });
  }

  void FoldSplits(const Task& task) const {
    const Heads::Range visible = heads_.Visible(task, task.first_row);
    const Val first = visible.first_page();
    const Vals state = {Val(0).As(F32[kQuad]), heads_.FirstMaximum(task, parts_.FoldedHead(task)),
                        heads_.FirstSum()};
    parts_.FoldInto(task, heads_.result, state, first, Min(first + splits_, visible.end_page()),
                    [&](Val page) { return page % splits_; });
  }

  Heads heads_;
  int together_;  // Query heads per workgroup.
  int64_t splits_;
  SplitParts parts_;
  int quads_;  // In a head.
  int slot_slices_;
  Val first_head_;
  Heads::Range visible_;
  Tile queries_{};
  Tile shares_{};
  Tile statistics_{};
  Val partial_;
  Val factors_;
};

}  // namespace

int64_t SplitWorkspaceBytes(kernel::AttentionOp attention) {
  return SplitAttention(attention).RowBytes();
}

void EmitSplitAttention(kernel::AttentionOp attention, GpuEmitter& emitter) {
  SplitAttention(attention).Emit(emitter);
}

}  // namespace lathe::gpu
