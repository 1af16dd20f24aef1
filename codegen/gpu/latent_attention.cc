// Latent attention as flash attention whose tile holds heads of one row, since they all share one
// cache. A block is the next 64 positions that the row attends to, wherever they lie. In decode,
// block b belongs to split b % kLatentSplits, and a second stage folds the splits in order.
#include <numeric>

#include "codegen/cache.h"
#include "codegen/gpu/attention_tile.h"
#include "codegen/gpu/heads.h"
#include "codegen/gpu/kernels.h"
#include "codegen/gpu/split_parts.h"
#include "codegen/plain.h"
#include "codegen/sparse_attention.h"

namespace lathe::gpu {
namespace {

constexpr int64_t kLatentSplits = 32;

class LatentAttention {
 public:
  explicit LatentAttention(kernel::LatentAttentionOp op)
      : op_(op),
        heads_(op.heads()),
        size_(graph::Width(op.getCache())),
        rank_(graph::Width(op.getQueries()) / heads_),
        scale_(op.getScale().convertToFloat()),
        parts_(heads_, kLatentSplits, rank_) {}

  int64_t RowBytes() const { return parts_.RowBytes(); }

  void Emit(GpuEmitter& emitter) {
    dot_ = Dot(emitter.define().getArithmetic().value_or("f32"));
    tile_ = static_cast<int>(emitter.schedule().getTaskColumns());
    splits_ = emitter.define().getWorkspace() > 0 ? kLatentSplits : 1;
    const StageShape shape =
        Shape(CeilDiv(heads_, tile_) * splits_, CeilDiv(tile_ * (size_ + rank_), splits_));
    emitter.AddGroupStage(shape, kThreads, [&](Task& task) { Run(task, emitter.target()); });
    if (splits_ == 1) return;
    emitter.AddStage(parts_.FoldShape(), [&](Task& task) { FoldSplits(task); });
  }

  // A thread makes some values of the output, position by position.
  void EmitTwin(GpuEmitter& emitter) {
    const Type piece = F32[std::gcd(rank_, 4 * kPiece)];
    const int64_t pieces = rank_ / piece.lanes;
    emitter.AddStage(Shape(heads_ * pieces, 8 * size_), [&](Task& task) {
      const CacheView cache(task, op_.getCache());
      const Attended attended = AttendedBy(task);
      Vals state = {Val(0).As(piece), Val(kHidden).As(F32), Val(0).As(F32)};
      For(0, attended.count(), 1, state, [&](Val entry) {
        const Val cached = Cached(task, attended.Position(entry));
        const auto dot = [&](mlir::Value part, int64_t first) {
          return Total(graph::Width(part) / heads_, kPiece, F32[kPiece], [&](Val d) {
            return Query(task, part, task.unit / pieces, d) *
                   cache.Read(cache.Address(cached, 0, d + first), kPiece);
          });
        };
        const Val score = scale_ * (dot(op_.getQueries(), 0) + dot(op_.getRotary(), rank_));
        const Val value = cache.Address(cached, 0, task.unit % pieces * piece.lanes);
        Merge(state, cache.Read(value, piece.lanes), score, 1);
      });
      Store(Result(task) + task.unit * (4 * piece.lanes), state[0] / attended.Checked(state[2]));
    });
  }

 private:
  static constexpr int kThreads = AttentionTile::kThreads;
  static constexpr int kSide = AttentionTile::kSide;
  static constexpr int kPiece = AttentionTile::kPiece;

  StageShape Shape(int64_t units, int64_t work_per_position) {
    if (!op_.getSelection()) return {"", units, 1, 0, work_per_position};
    return {"", units, 1, work_per_position * graph::Width(op_.getSelection())};
  }

  Attended AttendedBy(const Task& task) {
    return {task, task.first_row, op_.getPositions(), op_.getSelection()};
  }

  Val Cached(const Task& task, Val position) {
    const CacheView cache(task, op_.getCache());
    const Val page = cache.Head(task.first_row, position / kPagePositions, 0);
    return cache.Address(page, position % kPagePositions, 0);
  }

  Val Query(const Task& task, mlir::Value part, Val head, Val d) const {
    const Val column = head * (graph::Width(part) / heads_) + d;
    return Load(F32[kPiece], task.RowAddress(part, task.first_row) + column * 4);
  }

  Val Result(const Task& task) { return task.RowAddress(op_.getResult(), task.first_row); }

  void Run(Task& task, const GpuTarget& target) {
    const AttentionTile tile(task, target, dot_, {tile_, size_, rank_, /*transposed=*/true, scale_},
                             tile_);
    const CacheView cache(task, op_.getCache());
    const Attended attended = AttendedBy(task);
    const Val split = task.unit % splits_;
    const Val first_head = task.unit / splits_ * tile_;
    If(split * kSide < attended.count(), [&] {
      Vals state = tile.Start(kHidden, 0);
      For(split * kSide, attended.count(), splits_ * kSide, state, [&](Val first) {
        const Val cached = Cached(task, attended.Position(first + Thread() / 2));
        const auto queries_and_keys = [&](Val chunk, int) {
          StageCached(tile, cache, cached, chunk, /*by_dimension=*/!dot_.halves());
          StageQueries(tile, task, first_head, chunk);
        };
        const Val seen =
            Heads::Range{0, attended.count()}.Holds(first + tile.OwnColumn(), tile.columns());
        tile.Add(state, seen, queries_and_keys, [&](Val chunk, int) {
          StageCached(tile, cache, cached, chunk, /*by_dimension=*/false);
        });
      });
      const Val sum = attended.Checked(tile.SumOf(state));
      const Val head = first_head + tile.OwnQuery();
      If(head < heads_, [&] {
        if (splits_ == 1)
          return tile.StoreOutput(state, Result(task) + head * (4 * rank_), 1 / sum);
        const Val part = parts_.Address(task, head, split);
        tile.StoreOutput(state, part, 1);
        If(Thread() < tile_, [&] { parts_.StoreStatistics(part, state[0], sum); });
      });
    });
  }

  // Two threads bring each slot's part of the chunk, with zeros past the vector's end.
  void StageCached(const AttentionTile& tile, const CacheView& cache, Val cached, Val chunk,
                   bool by_dimension) const {
    const Val slot = Thread() / 2;
    for (int i = 0; i < kSide; i += 2 * kPiece) {
      const Val d = Thread() % 2 * kPiece + i;
      const Val to = tile.cached().At(slot, d * tile.element_bytes()).offset;
      const auto put = [&](Val values) {
        if (!by_dimension) return SharedStore(to, dot_.Record(values));
        for (int j = 0; j < kPiece; ++j) {
          SharedStore(tile.cached().At(d, slot * 4).offset + j * tile.cached().stride,
                      Lane(values, j));
        }
      };
      const auto copy = [&] {
        const Val from = cache.Address(cached, 0, chunk + d);
        dot_.halves() ? CopyAsync(to, from) : put(cache.Read(from, kPiece));
      };
      OrZeros(chunk + d, copy, put);
    }
  }

  void StageQueries(const AttentionTile& tile, const Task& task, Val first_head, Val chunk) {
    constexpr int kPieces = kSide / kPiece;
    const Val d = Thread() % kPieces * kPiece;
    for (int i = 0; i < tile_; i += kThreads / kPieces) {
      const Val head = Thread() / kPieces + i;
      const auto put = [&](Val values) {
        SharedStore(tile.queries().At(head, d * tile.element_bytes()).offset,
                    dot_.halves() ? FloatToHalf(values) : values);
      };
      const auto copy = [&] {
        const Val real = Min(first_head + head, heads_ - 1);
        If(
            chunk + d < rank_, [&] { put(Query(task, op_.getQueries(), real, chunk + d)); },
            [&] { put(Query(task, op_.getRotary(), real, chunk + d - rank_)); });
      };
      OrZeros(chunk + d, copy, put);
    }
  }

  void OrZeros(Val dimension, llvm::function_ref<void()> copy,
               llvm::function_ref<void(Val)> put) const {
    if (size_ % kSide == 0) return copy();
    If(dimension < size_, copy, [&] { put(Val(0).As(F32[kPiece])); });
  }

  void FoldSplits(const Task& task) {
    const Val blocks = (AttendedBy(task).count() + (kSide - 1)) / kSide;
    const Vals state = {Val(0).As(F32[kQuad]), Val(kHidden).As(F32), Val(0).As(F32)};
    parts_.FoldInto(task, op_.getResult(), state, 0, Min(blocks, splits_), [](Val i) { return i; });
  }

  kernel::LatentAttentionOp op_;
  int64_t heads_;
  int64_t size_;  // Of a cached vector,
  int64_t rank_;  // and of its start, which is the value.
  float scale_;
  SplitParts parts_;
  Dot dot_{"f32"};
  int tile_ = 0;  // Heads in a workgroup.
  int64_t splits_ = 1;
};

}  // namespace

int64_t SplitWorkspaceBytes(kernel::LatentAttentionOp attention) {
  return LatentAttention(attention).RowBytes();
}

void EmitLatentAttention(kernel::LatentAttentionOp attention, GpuEmitter& emitter) {
  LatentAttention(attention).Emit(emitter);
}

void EmitPlainLatentAttention(kernel::LatentAttentionOp attention, GpuEmitter& emitter) {
  LatentAttention(attention).EmitTwin(emitter);
}

}  // namespace lathe::gpu
