// Latent attention as flash attention whose tile holds heads of one row, since they all share one
// cache. A block is the next 64 positions that the row attends to, wherever they lie. In decode,
// block b belongs to split b % kLatentSplits, and a second stage folds the splits in order.
#include <numeric>

#include "codegen/cache.h"
#include "codegen/gpu/heads.h"
#include "codegen/gpu/kernels.h"
#include "codegen/gpu/tile_product.h"
#include "codegen/plain.h"
#include "codegen/sparse.h"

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
        scale_(op.getScale().convertToFloat()) {}

  int64_t RowBytes() const { return heads_ * kLatentSplits * PartBytes(); }

  void Emit(GpuEmitter& emitter) {
    dot_ = Dot(emitter.define().getArithmetic().value_or("f32"));
    element_bytes_ = dot_.halves() ? 2 : 4;
    tile_ = static_cast<int>(emitter.schedule().getTaskColumns());
    splits_ = emitter.define().getWorkspace() > 0 ? kLatentSplits : 1;
    const StageShape shape =
        Shape(CeilDiv(heads_, tile_) * splits_, CeilDiv(tile_ * (size_ + rank_), splits_));
    emitter.AddGroupStage(shape, kThreads, [&](Task& task) { Run(task, emitter.target()); });
    if (splits_ == 1) return;
    emitter.AddStage({"fold", heads_ * rank_ / kQuad}, [&](Task& task) { FoldSplits(task); });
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
        const Val factor = Raise(state[1], score);
        const Val share = Exp(score - state[1]);
        const Val value = cache.Address(cached, 0, task.unit % pieces * piece.lanes);
        state[0] = Fma(cache.Read(value, piece.lanes), share, state[0] * factor);
        state[2] = Fma(state[2], factor, share);
      });
      Store(Result(task) + task.unit * (4 * piece.lanes), state[0] / attended.Checked(state[2]));
    });
  }

 private:
  static constexpr int kThreads = TileProduct::kThreads;
  static constexpr int kSide = TileProduct::kColumns;  // Slots in a block; dimensions in a chunk.
  static constexpr int kPiece = 2 * kQuad;             // The values that a thread stages at a time.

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

  // A split's part of a head: the output, then the maximum and the sum.
  int64_t PartBytes() const { return 4 * (rank_ + kQuad); }
  Val Part(const Task& task, Val head, Val split) const {
    return task.workspace + task.first_row * RowBytes() + (head * splits_ + split) * PartBytes();
  }

  // A thread keeps some columns of one head's scores, and of each chunk of its output.
  int OwnColumns() const { return kSide * tile_ / kThreads; }
  Val OwnHead() const { return Thread() % tile_; }
  Val OwnColumn() const { return Thread() / tile_ * OwnColumns(); }

  void Run(Task& task, const GpuTarget& target) {
    const int stride = kSide * element_bytes_ + TileProduct::kSkew;
    const int products_stride = kSide * 4 + TileProduct::kSkew;
    left_ = {task.scratch.Take(tile_ * stride), stride};
    right_ = {task.scratch.Take(std::max(kSide * stride, tile_ * products_stride)), stride};
    products_ = {right_.offset, products_stride};
    exchange_ = task.scratch.Take(4 * kThreads);

    const TileProduct product(target, dot_, tile_, tile_);
    const CacheView cache(task, op_.getCache());
    const Attended attended = AttendedBy(task);
    const Val split = task.unit % splits_;
    const Val first_head = task.unit / splits_ * tile_;
    // The maximum, a part of the sum, and a part of each chunk of the output.
    Vals state = {Val(kHidden).As(F32), Val(0).As(F32)};
    state.resize(2 + CeilDiv(rank_, kSide), Val(0).As(F32[OwnColumns()]));
    If(split * kSide < attended.count(), [&] {
      For(split * kSide, attended.count(), splits_ * kSide, state, [&](Val first) {
        const Val cached = Cached(task, attended.Position(first + Thread() / 2));
        Vals sums = product.Zeros();
        For(0, size_, kSide, sums, [&](Val chunk) {
          StageCached(cache, cached, chunk, /*by_dimension=*/!dot_.halves());
          StageQueries(task, first_head, chunk);
          Multiply(product, sums, /*transposed=*/true);
        });
        const Val seen =
            Iota(I32[OwnColumns()]) < Convert(attended.count() - first - OwnColumn(), I32);
        const Val scores = Select(seen, Own(product, sums) * scale_, kHidden);
        const Val factor = Raise(state[0], AcrossHead(Fold(scores, Max), Max));
        const Val shares = Select(seen, Exp(scores - state[0]), 0);
        state[1] = Fma(state[1], factor, Fold(shares, Sum));
        SharedStore(left_.At(OwnHead(), OwnColumn() * element_bytes_).offset, dot_.Record(shares));

        // The chunks' outputs take turns at the front, so that this loop need not be unrolled.
        Vals outputs(state.begin() + 2, state.end());
        For(0, rank_, kSide, outputs, [&](Val chunk) {
          StageCached(cache, cached, chunk, /*by_dimension=*/false);
          sums = product.Zeros();
          Multiply(product, sums, /*transposed=*/false);
          outputs[0] = Fma(outputs[0], factor, Own(product, sums));
          std::ranges::rotate(outputs, outputs.begin() + 1);
          Barrier();
        });
        std::ranges::copy(outputs, state.begin() + 2);
      });
      Finish(task, attended, first_head + OwnHead(), split, state);
    });
  }

  // Two threads bring each slot's part of the chunk, with zeros past the vector's end.
  void StageCached(const CacheView& cache, Val cached, Val chunk, bool by_dimension) const {
    const Val slot = Thread() / 2;
    for (int i = 0; i < kSide; i += 2 * kPiece) {
      const Val d = Thread() % 2 * kPiece + i;
      const Val to = right_.At(slot, d * element_bytes_).offset;
      const auto put = [&](Val values) {
        if (!by_dimension) return SharedStore(to, dot_.Record(values));
        for (int j = 0; j < kPiece; ++j) {
          SharedStore(right_.At(d, slot * 4).offset + j * right_.stride, Lane(values, j));
        }
      };
      const auto copy = [&] {
        const Val from = cache.Address(cached, 0, chunk + d);
        dot_.halves() ? CopyAsync(to, from) : put(cache.Read(from, kPiece));
      };
      OrZeros(chunk + d, copy, put);
    }
  }

  void StageQueries(const Task& task, Val first_head, Val chunk) {
    constexpr int kPieces = kSide / kPiece;
    const Val d = Thread() % kPieces * kPiece;
    for (int i = 0; i < tile_; i += kThreads / kPieces) {
      const Val head = Thread() / kPieces + i;
      const auto put = [&](Val values) {
        SharedStore(left_.At(head, d * element_bytes_).offset,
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

  void Multiply(const TileProduct& product, Vals& sums, bool transposed) const {
    WaitForCopies();
    product.Add(sums, left_, right_, kSide, transposed);
    Barrier();
  }

  // The thread's part of the product. Tiles are opaque, so it comes through shared memory.
  Val Own(const TileProduct& product, const Vals& sums) const {
    product.Store(sums, products_);
    Barrier();
    return SharedLoad(F32[OwnColumns()], products_.At(OwnHead(), OwnColumn() * 4).offset);
  }

  Val AcrossHead(Val x, Team::Combine combine) const {
    const int parts = kThreads / tile_;
    const Val head = exchange_ + OwnHead() * (4 * parts);
    SharedStore(head + Thread() / tile_ * 4, x);
    Barrier();
    return Fold(SharedLoad(F32[parts], head), combine);
  }

  void Finish(const Task& task, const Attended& attended, Val head, Val split, const Vals& state) {
    const Val sum = attended.Checked(AcrossHead(state[1], Sum));
    const Val inverse = 1 / sum;
    If(head < heads_, [&] {
      const Val out = splits_ > 1 ? Part(task, head, split) : Result(task) + head * (4 * rank_);
      for (int chunk = 0; chunk < rank_; chunk += kSide) {
        for (int i = 0; i < OwnColumns(); i += kPiece) {
          const Val d = OwnColumn() + (chunk + i);
          const Val piece = Permute(state[2 + chunk / kSide], kPiece, [&](int j) { return i + j; });
          If(d < rank_, [&] { Store(out + d * 4, splits_ > 1 ? piece : piece * inverse); });
        }
      }
      if (splits_ == 1) return;
      If(Thread() < tile_, [&] { Store(out + 4 * rank_, Concatenate(Vals{state[0], sum})); });
    });
  }

  void FoldSplits(const Task& task) {
    const int64_t quads = rank_ / kQuad;
    const Val blocks = (AttendedBy(task).count() + (kSide - 1)) / kSide;
    Vals state = {Val(0).As(F32[kQuad]), Val(kHidden).As(F32), Val(0).As(F32)};
    For(0, Min(blocks, splits_), 1, state, [&](Val split) {
      const Val part = Part(task, task.unit / quads, split);
      const Val statistics = Load(F32[2], part + 4 * rank_);
      const Val factor = Raise(state[1], Lane(statistics, 0));
      const Val share = Exp(Lane(statistics, 0) - state[1]);
      state[0] = Fma(Load(F32[kQuad], part + task.unit % quads * 16), share, state[0] * factor);
      state[2] = Fma(Lane(statistics, 1), share, state[2] * factor);
    });
    Store(Result(task) + task.unit * 16, state[0] / state[2]);
  }

  kernel::LatentAttentionOp op_;
  int64_t heads_;
  int64_t size_;  // Of a cached vector,
  int64_t rank_;  // and of its start, which is the value.
  float scale_;
  Dot dot_{"f32"};
  int element_bytes_ = 4;
  int tile_ = 0;  // Heads in a workgroup.
  int64_t splits_ = 1;
  Tile left_{};
  Tile right_{};
  Tile products_{};  // In the place of the right matrix.
  Val exchange_;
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

void EmitTopPositions(graph::TopPositionsOp op, GpuEmitter& emitter) {
  constexpr int kMembers = 256;
  emitter.AddGroupStage({.work_per_position = 256}, kMembers, [&](Task& task) {
    TopPositions(task, op, task.first_row, Workgroup(kMembers, task.scratch), [&](Val x) {
      const Val all = task.scratch.Take(4 * kMembers);
      SharedStore(all + Thread() * 4, x);
      Barrier();
      Vals sum = {Val(0).As(I32)};
      For(0, Thread(), 1, sum, [&](Val i) { sum[0] = sum[0] + SharedLoad(I32, all + i * 4); });
      return sum[0];
    });
  });
}

}  // namespace lathe::gpu
