#include "codegen/cpu/attention_block.h"

#include <limits>
#include <numeric>

#include "codegen/emitter.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

constexpr int kCacheLine = 64;
constexpr int kShareBytes = 4 * kBlock;  // Per query.

int64_t ConvertedBytes(const HeadShape& heads) { return 4 * heads.size * kBlock; }

// Scores, shares and mixing, each for all the queries before the next begins. So the L1 cache need
// hold only a strip of the keys or of the values.
class BlockAttention {
 public:
  BlockAttention(const HeadShape& heads, const CacheView& keys, const CacheView& values, bool tiled)
      : heads_(heads),
        keys_(keys),
        values_(values),
        tiled_(tiled),
        tile_(tiled ? kBlockTile : LargestDivisor(heads.sharing, heads.accumulators / 2)) {}

  // Both phases, and layers that differ only in their window, share the code.
  void Call(const BlockJob& job, Val rows, Range slots) {
    const std::string name = Cat("attention_", tiled_ ? "tiles_" : "row_", heads_.sharing, "x",
                                 heads_.size, "x", keys_.bits(), "_", values_.bits());
    const Vals arguments = {job.keys,    job.values, job.next_keys, job.queries, job.states,
                            job.scratch, rows,       slots.begin,   slots.end};
    Subroutine(name, arguments, [&](const Vals& p) {
      job_ = {p[0], p[1], p[2], p[3], p[4], p[5]};
      queries_ = (tiled_ ? p[6] : rows) * heads_.sharing;
      slots_ = tiled_ ? slots : Range{p[7], p[8]};
      Score();
      // As one loop, its chain of dependencies would be too long for queries to overlap.
      For(queries_, [&](Val query) { RaiseMaximum(query); });
      For(queries_, [&](Val query) { Weigh(query); });
      Mix();
    });
  }

 private:
  // The block's keys or values as a matrix, times a matrix with a row for each query.
  struct Product {
    const CacheView* cache;
    Val matrix;
    Val ahead;  // What is prefetched meanwhile.
    int64_t depth;
    int64_t width;
    Range terms;    // Of the depth.
    Range columns;  // Of the width; it may do more.
    Val factors;
    Val sums;
    int64_t sums_stride;
    std::function<Val(Val query, Val address, Type)> start;
  };

  Val Shares(Val query) const {
    return job_.scratch + ConvertedBytes(heads_) + query * kShareBytes;
  }

  void Score() const {
    Multiply({&keys_,
              job_.keys,
              job_.values,
              heads_.size,
              kBlock,
              {0, heads_.size},
              slots_,
              job_.queries,
              Shares(0),
              kShareBytes,
              [](Val, Val, Type type) { return Val(0).As(type); }});
  }

  Val Scaled(const CacheView& cache, Val head, int64_t slot, Val x) const {
    return cache.quantized() ? x * Load(heads_.vector, cache.Scale(head, slot)) : x;
  }

  // Slots that the row cannot see are replaced, not multiplied away.
  void RaiseMaximum(Val query) const {
    Val top;
    for (int64_t slot = 0; slot < kBlock; slot += heads_.vector.lanes) {
      const Val address = Shares(query) + 4 * slot;
      Val score = Scaled(keys_, job_.keys, slot, Load(heads_.vector, address));
      if (!tiled_) {
        const Val index = Iota(I32[score.lanes()]) + slot;
        score = Select((index >= Convert(slots_.begin, I32)) & (index < Convert(slots_.end, I32)),
                       score, -std::numeric_limits<double>::infinity());
      }
      if (!tiled_ || keys_.quantized()) Store(address, score);
      top = slot == 0 ? score : Max(top, score);
    }
    const Softmax state = heads_.StateOf(job_.states, query);
    Store(state.factor(), state.Raise(Fold(top, Max)));
  }

  // Turns scores into shares.
  void Weigh(Val query) const {
    const Softmax state = heads_.StateOf(job_.states, query);
    const Val maximum = Load(F32, state.maximum());
    const Val factor = Exp2(Load(F32, state.factor()));
    Store(state.factor(), factor);
    Val sums = Load(heads_.vector, state.sums()) * factor;
    for (int64_t slot = 0; slot < kBlock; slot += heads_.vector.lanes) {
      const Val address = Shares(query) + 4 * slot;
      const Val share = Exp2(Load(heads_.vector, address) - maximum);
      Store(address, Scaled(values_, job_.values, slot, share));
      sums = sums + share;
    }
    Store(state.sums(), sums);
  }

  void Mix() const {
    Multiply({&values_,
              job_.values,
              job_.next_keys,
              kBlock,
              heads_.size,
              slots_,
              {0, heads_.size},
              Shares(0),
              Softmax{job_.states}.outputs(),
              heads_.state_bytes(),
              [&](Val query, Val address, Type type) {
                return Load(type, address) * Load(F32, heads_.StateOf(job_.states, query).factor());
              }});
  }

  void Multiply(const Product& p) const {
    const Type type = F32[std::gcd(p.width, heads_.vector.lanes)];
    const int vectors = LargestDivisor(p.width / type.lanes, heads_.accumulators / tile_);
    const int64_t strip = int64_t{vectors} * type.lanes;
    const int64_t bytes = p.cache->bits() / 8;
    const int64_t vector_bytes = bytes * type.lanes;
    Vals ahead = {p.ahead};
    const auto prefetch = [&](Val count) {
      For(0, count, kCacheLine, [&](Val i) { Prefetch(ahead[0] + i); });
      ahead[0] = ahead[0] + count;
    };
    // Scales lie after the codes, whose prefetches are spread over the arithmetic.
    For(p.depth * p.width * bytes, p.cache->head_bytes(), kCacheLine,
        [&](Val i) { Prefetch(p.ahead + i); });
    const Val portion = tiled_ ? p.depth * strip * bytes * tile_ / queries_ + 1 : 0;

    For(p.columns.begin / strip * strip, p.columns.end, strip, ahead, [&](Val column) {
      const auto read = [&](Val k, int v) {
        return p.cache->Read(p.matrix + column * bytes + k * (p.width * bytes) + v * vector_bytes,
                             type.lanes);
      };
      const auto converted = [&](Val k, int v) {
        return job_.scratch + k * (4 * strip) + 4 * v * type.lanes;
      };
      if (tiled_) {
        For(p.depth, [&](Val k) {
          for (int v = 0; v < vectors; ++v) Store(converted(k, v), read(k, v));
        });
      }
      For(0, queries_, tile_, ahead, [&](Val query) {
        if (tiled_) prefetch(portion);
        Tile(p, query, column, type, vectors, [&](Val k, int v) {
          if (tiled_) return Load(type, converted(k, v));
          if (v * vector_bytes % kCacheLine == 0) {
            Prefetch(p.ahead + column * (p.depth * bytes) + k * (strip * bytes) + v * vector_bytes);
          }
          return read(k, v);
        });
      });
    });
  }

  // Keeps the sums of tile_ queries by some vectors of columns in registers.
  void Tile(const Product& p, Val query, Val column, Type type, int vectors,
            llvm::function_ref<Val(Val k, int v)> operand) const {
    const Val factors = p.factors + query * (4 * p.depth);
    const auto address = [&](int i) {
      return p.sums + query * p.sums_stride + column * 4 +
             (i / vectors * p.sums_stride + int64_t{4} * (i % vectors) * type.lanes);
    };
    Vals sums;
    for (int i = 0; i < tile_ * vectors; ++i) {
      sums.push_back(p.start(query + i / vectors, address(i), type));
    }
    const int64_t unroll = tiled_ ? std::gcd(p.depth, 2) : 1;
    For(p.terms.begin, p.terms.end, unroll, sums, [&](Val first) {
      for (int64_t k = 0; k < unroll; ++k) {
        Vals operands;
        for (int v = 0; v < vectors; ++v) operands.push_back(operand(first + k, v));
        for (int q = 0; q < tile_; ++q) {
          const Val factor = Load(F32, factors + first * 4 + 4 * (q * p.depth + k)).As(type);
          for (int v = 0; v < vectors; ++v) {
            sums[q * vectors + v] = Fma(factor, operands[v], sums[q * vectors + v]);
          }
        }
      }
    });
    for (int i = 0; i < tile_ * vectors; ++i) Store(address(i), sums[i]);
  }

  HeadShape heads_;
  CacheView keys_;
  CacheView values_;
  bool tiled_;
  int tile_;
  BlockJob job_;
  Val queries_;  // How many.
  Range slots_;
};

}  // namespace

Val Exp2(Val x) {
  // Adding this leaves the biased exponent of the nearest power of two in the low bits.
  constexpr double kRounder = 0x1.8p23 + 127;
  const Val clamped = Max(-127.0, x);
  const Val shifted = clamped + kRounder;
  const Val rest = clamped - (shifted - kRounder);
  Val series = 0.0013264724;  // A minimax fit, with a relative error of 1.1e-7.
  for (const double term : {0.009671519, 0.05550734, 0.24022242, 0.693147, 1.0}) {
    series = Fma(rest, series, term);
  }
  return series * Bitcast(Bitcast(shifted, I32) << 23, F32);
}

Val Softmax::Raise(Val candidate) const {
  const Val old = Load(F32, maximum());
  const Val raised = Max(old, candidate);
  Store(maximum(), raised);
  return old - raised;
}

HeadShape::HeadShape(kernel::AttentionOp op, const Target& target)
    : size(op.getKeys().getType().getHeadSize()),
      cached(op.getKeys().getType().getHeads()),
      sharing(graph::Width(op.getQueries()) / graph::Width(op.getKeys())),
      vector(F32[target.lanes]),
      piece(F32[std::gcd(size, target.lanes)]),
      accumulators(target.registers * 3 / 4) {}

int64_t BlockScratchBytes(const HeadShape& heads, int64_t rows) {
  return ConvertedBytes(heads) + rows * heads.sharing * kShareBytes;
}

void AttendOneRow(const HeadShape& heads, const CacheView& keys, const CacheView& values,
                  const BlockJob& job, Range slots) {
  BlockAttention(heads, keys, values, /*tiled=*/false).Call(job, 1, slots);
}

void AttendInTiles(const HeadShape& heads, const CacheView& keys, const CacheView& values,
                   const BlockJob& job, Val rows) {
  BlockAttention(heads, keys, values, /*tiled=*/true).Call(job, rows, {0, kBlock});
}

}  // namespace lathe::cpu
