// Latent attention for one row and a group of its heads, which are so many that rows need share
// nothing. The positions that the row attends to go in blocks, each converted once for both
// products. As in attention.cc, blocks are dealt in turn to strands that fold in order, so decode
// can give each strand a task and get the bits of prefill.
#include <limits>
#include <numbers>
#include <numeric>

#include "codegen/cache.h"
#include "codegen/cpu/attention_block.h"
#include "codegen/cpu/kernels.h"
#include "codegen/emitter.h"
#include "codegen/sparse_attention.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

constexpr int64_t kLatentBlock = 96;  // Every tile's height divides it.
constexpr int64_t kLatentStrands = 16;
// With their outputs and a block, the queries of so many heads stay in the L2 cache.
constexpr int kGroupHeads = 64;

class LatentAttention {
 public:
  LatentAttention(kernel::LatentAttentionOp op, const Target& target)
      : op_(op),
        size_(graph::Width(op.getCache())),
        rank_(graph::Width(op.getQueries()) / op.heads()),
        group_(LargestDivisor(op.heads(), kGroupHeads)),
        groups_(op.heads() / group_),
        lanes_(target.lanes),
        padded_(RoundUp(group_, lanes_)),
        vector_(F32[lanes_]),
        piece_(F32[std::gcd(std::gcd(size_, rank_), lanes_)]),
        accumulators_(target.registers * 3 / 4),
        run_(std::min<int>(lanes_ / std::gcd(group_, lanes_), piece_.lanes)),
        abreast_(lanes_ / run_),
        tile_vectors_(LargestDivisor(CeilDiv(group_, abreast_), accumulators_ / 4)),
        tile_slots_(std::min(accumulators_ / tile_vectors_, 2 * kBlockTile)) {}

  int64_t RowBytes() const { return groups_ * kLatentStrands * StrandBytes(); }

  void EmitWhole(KernelEmitter& emitter) {
    emitter.AddStage({"", groups_}, [&](Task& task) {
      const Attended attended = Start(task);
      const Strand total = {task.scratch.Take(StatisticsBytes()), Result(task, task.unit)};
      const Strand part = StrandAt(task.scratch.Take(StrandBytes()));
      Transpose(task, task.unit);
      For(Strands(attended), [&](Val strand) {
        const Val first = Equal(strand, 0);
        Attend(task, task.unit, attended, strand,
               {Select(first, total.statistics, part.statistics),
                Select(first, total.outputs, part.outputs)});
        If(strand > 0, [&] { For(0, group_, lanes_, [&](Val head) { Join(total, part, head); }); });
      });
      For(group_, [&](Val head) { Finish(attended, total, head, total.outputs); });
    });
  }

  void EmitSplit(KernelEmitter& emitter) {
    const auto stored = [&](const Task& task, Val group, Val strand) {
      const Val index = (task.first_row * groups_ + group) * kLatentStrands + strand;
      return StrandAt(task.workspace + index * StrandBytes());
    };
    emitter.AddStage({"", groups_ * kLatentStrands}, [&](Task& task) {
      const Attended attended = Start(task);
      const Val group = task.unit / kLatentStrands;
      const Val strand = task.unit % kLatentStrands;
      If(strand < Strands(attended), [&] {
        Transpose(task, group);
        Attend(task, group, attended, strand, stored(task, group, strand));
      });
    });
    emitter.AddStage({"fold", groups_ * padded_ / lanes_}, [&](Task& task) {
      const Attended attended(task, task.first_row, op_.getPositions(), op_.getSelection());
      const Val group = task.unit * lanes_ / padded_;
      const Val first = task.unit * lanes_ % padded_;
      const Strand total = stored(task, group, 0);
      For(1, Strands(attended), 1,
          [&](Val strand) { Join(total, stored(task, group, strand), first); });
      For(first, Min(first + lanes_, group_), 1,
          [&](Val head) { Finish(attended, total, head, Result(task, group)); });
    });
  }

 private:
  // A running softmax for each head. Its sum and outputs are in units of 2^maximum.
  struct Strand {
    Val statistics;
    Val outputs;
  };
  Val Maximum(const Strand& s, Val head) const { return s.statistics + head * 4; }
  Val Total(const Strand& s, Val head) const { return Maximum(s, head) + 4 * padded_; }
  // What the head's outputs have yet to be multiplied by.
  Val Factor(const Strand& s, Val head) const { return Maximum(s, head) + 8 * padded_; }

  int64_t StatisticsBytes() const { return RoundUp(12 * padded_, 64); }
  int64_t StrandBytes() const { return StatisticsBytes() + RoundUp(4 * group_ * rank_, 64); }
  Strand StrandAt(Val address) const { return {address, address + StatisticsBytes()}; }

  static Val Strands(const Attended& attended) {
    return Min((attended.count() + (kLatentBlock - 1)) / kLatentBlock, kLatentStrands);
  }

  Val Result(const Task& task, Val group) {
    return task.RowAddress(op_.getResult(), task.first_row) + group * (4 * group_ * rank_);
  }

  // Queries lie in the order in which tiles read them. Slots' shares are a line further apart than
  // they need be, so that they fall into all sets of the L1 cache.
  int panel() const { return tile_vectors_ * abreast_; }
  Val Query(Val head, Val dimension) const {
    return queries_ + ((head / panel() * size_ + dimension) * panel() + head % panel() * run_) * 4;
  }
  Val Converted(Val slot, Val dimension) const { return block_ + (slot * size_ + dimension) * 4; }
  Val Share(Val slot, Val head) const { return shares_ + (slot * (padded_ + 16) + head) * 4; }

  Attended Start(Task& task) {
    queries_ = task.scratch.Take(4 * padded_ * size_);
    block_ = task.scratch.Take(4 * kLatentBlock * size_);
    shares_ = task.scratch.Take(4 * kLatentBlock * (padded_ + 16));
    return {task, task.first_row, op_.getPositions(), op_.getSelection()};
  }

  // Puts the heads in the lanes. After this, scores are logarithms to the base 2.
  void Transpose(const Task& task, Val group) {
    const double scale = op_.getScale().convertToFloat() * std::numbers::log2e;
    For(0, group_, abreast_, [&](Val first) {
      For(0, size_, piece_.lanes, [&](Val dimension) {
        const Val rotary = dimension >= rank_;
        const Val stride = Select(rotary, 4 * (size_ - rank_), 4 * rank_);
        const Val from =
            Select(rotary, task.RowAddress(op_.getRotary(), task.first_row) - 4 * rank_,
                   task.RowAddress(op_.getQueries(), task.first_row)) +
            dimension * 4 + group * group_ * stride;
        Vals pieces;
        for (int i = 0; i < abreast_; ++i) {
          const Val head = group_ % abreast_ == 0 ? first + i : Min(first + i, group_ - 1);
          pieces.push_back(Load(piece_, from + head * stride) * scale);
        }
        // Each round moves one bit of an element's index from its head to its lane.
        for (int round = 1; round < abreast_; round *= 2) {
          const Vals old = pieces;
          for (int i = 0; i < abreast_; ++i) {
            pieces[i] = Zip(old[i / 2], old[(i + abreast_) / 2], run_, i % 2 == 1);
          }
        }
        const Val to = Query(first, dimension);
        for (int i = 0; i < abreast_; ++i) {
          const int at = i * piece_.lanes;
          Store(to + 4 * (at / lanes_ * lanes_ * tile_vectors_ + at % lanes_), pieces[i]);
        }
      });
    });
  }

  void Attend(const Task& task, Val group, const Attended& attended, Val strand,
              const Strand& state) {
    const CacheView cache(task, op_.getCache());
    const Val begin = strand * kLatentBlock;
    For(begin, attended.count(), kLatentStrands * kLatentBlock, [&](Val first) {
      const Val count = Min(attended.count() - first, kLatentBlock);
      For((count + (tile_slots_ - 1)) / tile_slots_ * tile_slots_, [&](Val i) {
        const Val position = attended.Position(first + i);
        const Val page = cache.Head(task.first_row, position / kPagePositions, 0);
        const Val slot = position % kPagePositions;
        For(0, size_, piece_.lanes, [&](Val dimension) {
          const Val x = cache.Read(cache.Address(page, slot, dimension), piece_.lanes);
          Store(Converted(i, dimension),
                cache.quantized() ? x * Load(F32, cache.Scale(page, slot)) : x);
        });
      });
      const Val next_queries =
          task.RowAddress(op_.getQueries(), Min(task.first_row + 1, task.rows - 1)) +
          group * (4 * group_ * rank_);
      Subroutine(Cat("latent_block_", group_, "x", size_, "x", rank_),
                 {queries_, block_, shares_, state.statistics, state.outputs, count, first - begin,
                  next_queries},
                 [self = *this](const Vals& p) mutable {
                   std::tie(self.queries_, self.block_, self.shares_) = std::tie(p[0], p[1], p[2]);
                   self.Score(p[5], p[7]);
                   self.Weigh({p[3], p[4]}, p[5], Equal(p[6], 0));
                   self.Mix({p[3], p[4]}, p[5], Equal(p[6], 0));
                 });
    });
  }

  // The sums over k of factor(k, i) times vector(k, v), by i and then by v.
  using Operand = llvm::function_ref<Val(Val k, int index)>;
  static Vals Tile(Type type, Val depth, int factors, Operand factor, int vectors, Operand vector) {
    Vals sums(factors * vectors, Val(0).As(type));
    For(0, depth, 1, sums, [&](Val k) {
      Vals operands;
      for (int v = 0; v < vectors; ++v) operands.push_back(vector(k, v));
      for (int i = 0; i < factors; ++i) {
        const Val x = factor(k, i).As(type);
        for (int v = 0; v < vectors; ++v) {
          sums[i * vectors + v] = Fma(x, operands[v], sums[i * vectors + v]);
        }
      }
    });
    return sums;
  }

  // Meanwhile, what lies `ahead` is brought to the cache.
  void Score(Val count, Val ahead) const {
    const int step = 4 * lanes_ * tile_vectors_;
    const int64_t steps = size_ / run_;
    const int64_t pace = CeilDiv(step * tile_slots_, kLatentBlock);
    For(0, group_, panel(), [&](Val head) {
      For(0, count, tile_slots_, [&](Val slot) {
        const Val fetched = ahead + head * (4 * size_) + slot / tile_slots_ * (pace * steps);
        const auto key = [&](Val k, int i) {
          const Val run = Load(F32[run_], Converted(slot, k * run_) + 4 * i * size_);
          return run_ == 1 ? run : Permute(run, lanes_, [&](int lane) { return lane % run_; });
        };
        const auto query = [&](Val k, int v) {
          if (v == 0) Prefetch(fetched + k * pace);
          return Load(vector_, Query(head, 0) + k * step + 4 * v * lanes_);
        };
        const Vals sums = Tile(vector_, steps, tile_slots_, key, tile_vectors_, query);
        for (int i = 0; i < std::ssize(sums); ++i) {
          const Val by_dimension = Permute(
              sums[i], lanes_, [&](int lane) { return lane % abreast_ * run_ + lane / abreast_; });
          Store(Share(slot + i / tile_vectors_, head + i % tile_vectors_ * abreast_),
                Fold(by_dimension, Sum, abreast_));
        }
      });
    });
  }

  // Turns scores into shares. A `fresh` strand holds nothing yet.
  void Weigh(const Strand& state, Val count, Val fresh) const {
    For(0, padded_, lanes_, [&](Val head) {
      const Val old =
          Select(fresh, std::numeric_limits<float>::lowest(), Load(vector_, Maximum(state, head)));
      Vals top = {old};
      For(0, count, 1, top, [&](Val i) { top[0] = Max(top[0], Load(vector_, Share(i, head))); });
      const Val factor = Exp2(old - top[0]);
      Vals sum = {Select(fresh, 0, Load(vector_, Total(state, head))) * factor};
      For(0, count, 1, sum, [&](Val i) {
        const Val share = Exp2(Load(vector_, Share(i, head)) - top[0]);
        Store(Share(i, head), share);
        sum[0] = sum[0] + share;
      });
      Store(Maximum(state, head), top[0]);
      Store(Total(state, head), sum[0]);
      Store(Factor(state, head), factor);
    });
  }

  // Here dimensions are in the lanes, so the outputs need no turning back.
  void Mix(const Strand& state, Val count, Val fresh) const {
    const int vectors = LargestDivisor(rank_ / piece_.lanes, accumulators_ / kBlockTile);
    const int piece_bytes = 4 * piece_.lanes;
    For(0, rank_, int64_t{vectors} * piece_.lanes, [&](Val dimension) {
      const auto mix = [&](Val head, int heads) {
        const auto share = [&](Val k, int i) { return Load(F32, Share(k, head) + 4 * i); };
        const auto value = [&](Val k, int v) {
          return Load(piece_, Converted(k, dimension) + v * piece_bytes);
        };
        const Vals sums = Tile(piece_, count, heads, share, vectors, value);
        const Val outputs = state.outputs + (head * rank_ + dimension) * 4;
        const auto store = [&](bool add) {
          for (int i = 0; i < heads * vectors; ++i) {
            const Val to = outputs + (i / vectors * rank_ * 4 + i % vectors * piece_bytes);
            const Val factor = Load(F32, Factor(state, head + i / vectors));
            Store(to, add ? Fma(Load(piece_, to), factor, sums[i]) : sums[i]);
          }
        };
        If(fresh, [&] { store(false); }, [&] { store(true); });
      };
      const int rest = static_cast<int>(group_ % kBlockTile);
      For(0, group_ - rest, kBlockTile, [&](Val head) { mix(head, kBlockTile); });
      if (rest > 0) mix(group_ - rest, rest);
    });
  }

  void ForOutputs(Val head, llvm::function_ref<void(Val offset)> body) const {
    For(head * (4 * rank_), (head + 1) * (4 * rank_), int64_t{4} * piece_.lanes, body);
  }

  // Folds a strand into the total, for a vector of heads.
  void Join(const Strand& total, const Strand& part, Val first) const {
    const auto load = [&](Val address) { return Load(vector_, address); };
    const Val top = Max(load(Maximum(total, first)), load(Maximum(part, first)));
    for (const Strand& s : {total, part}) {
      Store(Factor(s, first), Exp2(load(Maximum(s, first)) - top));
    }
    Store(Maximum(total, first), top);
    Store(Total(total, first), Fma(load(Total(part, first)), load(Factor(part, first)),
                                   load(Total(total, first)) * load(Factor(total, first))));
    For(first, Min(first + lanes_, group_), 1, [&](Val head) {
      const Val old_factor = Load(F32, Factor(total, head));
      const Val new_factor = Load(F32, Factor(part, head));
      ForOutputs(head, [&](Val i) {
        Store(total.outputs + i, Fma(Load(piece_, part.outputs + i), new_factor,
                                     Load(piece_, total.outputs + i) * old_factor));
      });
    });
  }

  void Finish(const Attended& attended, const Strand& total, Val head, Val result) const {
    const Val inverse = attended.Checked(1 / Load(F32, Total(total, head)));
    ForOutputs(head, [&](Val i) { Store(result + i, Load(piece_, total.outputs + i) * inverse); });
  }

  kernel::LatentAttentionOp op_;
  int64_t size_;   // Of a cached vector,
  int64_t rank_;   // and of its start, which is the value.
  int64_t group_;  // The heads of one task.
  int64_t groups_;
  int lanes_;
  int64_t padded_;  // A group, in whole vectors.
  Type vector_;
  Type piece_;  // The widest vector that divides both parts of a query.
  int accumulators_;
  int run_;           // For scores, a vector holds so many dimensions
  int abreast_;       // of each of so many heads. The run is 1 if heads fill the vectors.
  int tile_vectors_;  // A tile of scores has so many vectors of heads,
  int tile_slots_;    // by so many slots.
  Val queries_;
  Val block_;
  Val shares_;
};

}  // namespace

int64_t WorkspaceBytes(kernel::LatentAttentionOp attention, const Target& target) {
  return LatentAttention(attention, target).RowBytes();
}

void EmitAttention(kernel::LatentAttentionOp attention, const Target& target,
                   KernelEmitter& emitter) {
  LatentAttention schedule(attention, target);
  emitter.define().getWorkspace() > 0 ? schedule.EmitSplit(emitter) : schedule.EmitWhole(emitter);
}

}  // namespace lathe::cpu
