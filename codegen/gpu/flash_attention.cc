// Attention for a tile of rows and one head, a page at a time, with a running softmax. Both
// products are tile products, of halves on the matrix unit or of floats in registers. A head passes
// through shared memory in chunks of 64 dimensions. A thread keeps a part of one row's softmax and
// output.
#include "codegen/cache.h"
#include "codegen/gpu/heads.h"
#include "codegen/gpu/kernels.h"
#include "codegen/gpu/tile_product.h"

namespace lathe::gpu {
namespace {

constexpr int kThreads = TileProduct::kThreads;
constexpr int kSide = TileProduct::kColumns;  // Slots in a page, and dimensions in a chunk.
constexpr int kPiece = 2 * kQuad;             // The values that a thread stages at a time.
static_assert(kSide == kPagePositions);

class FlashAttention {
 public:
  FlashAttention(kernel::AttentionOp op, GpuEmitter& emitter)
      : heads_(op),
        target_(emitter.target()),
        dot_(emitter.define().getArithmetic().value_or("f32")),
        rows_(static_cast<int>(emitter.schedule().getTaskRows())),
        parts_(kThreads / rows_),
        each_(kSide / parts_),
        element_bytes_(dot_.halves() ? 2 : 4) {}

  StageShape shape() const { return {"", heads_.count, rows_, 0, 2 * rows_ * heads_.size}; }

  // The tile's rows may be of several sequences. Each one's run of rows is a tile of its own.
  void Emit(Task& task) {
    const int stride = kSide * element_bytes_ + TileProduct::kSkew;
    const int products_stride = kSide * 4 + TileProduct::kSkew;
    left_ = {task.scratch.Take(rows_ * stride), stride};
    right_ = {task.scratch.Take(std::max(kSide * stride, rows_ * products_stride)), stride};
    products_ = {right_.offset, products_stride};
    exchange_ = task.scratch.Take(4 * kThreads);

    const auto table = [&](Val row) { return Load(I32[2], task.pages + row * 8); };
    Vals next = {task.first_row};
    For(task.first_row, task.end_row, 1, next, [&](Val first) {
      For(0, Select(Equal(first, next[0]), 1, 0), 1, next, [&](Val) {
        next[0] = first + 1;
        For(first + 1, task.end_row, 1, next, [&](Val row) {
          const Val same = Equal(Fold(table(row) ^ table(first), operator|), 0);
          next[0] = Select(same & Equal(row, next[0]), row + 1, next[0]);
        });
        Run(task, first, next[0] - first);
      });
    });
  }

 private:
  Val OwnRow() const { return Thread() % rows_; }
  Val OwnColumn() const { return Thread() / rows_ * each_; }
  int Depth(int chunk) const { return std::min<int>(kSide, RoundUp(heads_.size - chunk, 16)); }

  void Run(const Task& task, Val first_row, Val live_rows) {
    const TileProduct product(target_, dot_, rows_, live_rows);
    const auto row_at = [&](Val local) { return first_row + Min(local, live_rows - 1); };
    const Heads::Range own = heads_.Visible(task, row_at(OwnRow()));
    const Heads::Range all = {heads_.Visible(task, first_row).begin,
                              heads_.Visible(task, row_at(rows_)).end};
    const CacheView keys(task, heads_.keys);
    const CacheView values(task, heads_.values);
    const Val cached = task.unit / heads_.sharing;
    const Val head_bytes = task.unit * (4 * heads_.size);

    // The maximum, a part of the sum, and a part of each chunk of the output.
    Vals state = {heads_.FirstMaximum(task, task.unit),
                  Select(Thread() < rows_, heads_.FirstSum(), 0)};
    state.resize(2 + CeilDiv(heads_.size, kSide), Val(0).As(F32[each_]));
    For(all.first_page(), all.end_page(), 1, state, [&](Val page) {
      Vals sums = product.Zeros();
      for (int chunk = 0; chunk < heads_.size; chunk += kSide) {
        const int dimensions = heads_.size - chunk;
        const Val head = keys.Head(first_row, page, cached);
        Stage(right_, Depth(chunk), {dimensions, kSide}, keys.f16(),
              [&](Val d, Val slot) { return keys.Address(head, slot, d + chunk); });
        Stage(left_, rows_, {rows_, dimensions}, false, [&](Val row, Val d) {
          return task.RowAddress(heads_.queries, row_at(row)) + head_bytes + (d + chunk) * 4;
        });
        Multiply(product, sums, Depth(chunk));
      }
      const Val seen = own.Holds(page * kSide + OwnColumn(), each_);
      const Val scores = Select(seen, Own(product, sums) * heads_.scale, kHidden);
      const Val factor = Raise(state[0], AcrossRow(Fold(scores, Max), Max));
      const Val shares = Select(seen, Exp(scores - state[0]), 0);
      state[1] = Fma(state[1], factor, Fold(shares, Sum));
      SharedStore(left_.At(OwnRow(), OwnColumn() * element_bytes_).offset, dot_.Record(shares));

      for (int chunk = 0; chunk < heads_.size; chunk += kSide) {
        const Val head = values.Head(first_row, page, cached);
        // Slots past the last row's may hold NaN, which a share of zero would not cancel.
        Stage(right_, kSide, {all.end - page * kSide, heads_.size - chunk}, values.f16(),
              [&](Val slot, Val d) { return values.Address(head, slot, d + chunk); });
        sums = product.Zeros();
        Multiply(product, sums, kSide);
        Val& output = state[2 + chunk / kSide];
        output = Fma(output, factor, Own(product, sums));
        Barrier();
      }
    });

    const Val inverse = 1 / AcrossRow(state[1], Sum);
    const Val out = task.RowAddress(heads_.result, row_at(OwnRow())) + head_bytes;
    for (int chunk = 0; chunk < heads_.size; chunk += kSide) {
      for (int i = 0; i < each_; i += kPiece) {
        const Val d = OwnColumn() + (chunk + i);
        const Val piece = Permute(state[2 + chunk / kSide], kPiece, [&](int j) { return i + j; });
        If((OwnRow() < live_rows) & (d < heads_.size),
           [&] { Store(out + d * 4, piece * inverse); });
      }
    }
  }

  struct Extent {
    Val rows;
    Val columns;
  };

  // Brings a matrix to shared memory, with zeros beyond its extent.
  void Stage(Tile tile, int rows, Extent extent, bool from_halves,
             llvm::function_ref<Val(Val row, Val column)> address) const {
    constexpr int kPieces = kSide / kPiece;
    const Val column = Thread() % kPieces * kPiece;
    for (int first = 0; first < rows; first += kThreads / kPieces) {
      const Val row = Thread() / kPieces + first;
      const Val to = tile.At(row, column * element_bytes_).offset;
      const auto copy = [&] {
        const Val from = address(row, column);
        if (from_halves == dot_.halves()) {
          for (int i = 0; i < kPiece * element_bytes_; i += 16) CopyAsync(to + i, from + i);
        } else {
          SharedStore(to, from_halves ? HalfToFloat(Load(I16[kPiece], from))
                                      : FloatToHalf(Load(F32[kPiece], from)));
        }
      };
      If((row < extent.rows) & (column < extent.columns), copy,
         [&] { SharedStore(to, Val(0).As(I32[dot_.RecordWords(kPiece)])); });
    }
  }

  void Multiply(const TileProduct& product, Vals& sums, int depth) const {
    WaitForCopies();
    product.Add(sums, left_, right_, depth);
    Barrier();
  }

  // The thread's part of the product. Tiles are opaque, so it comes through shared memory.
  Val Own(const TileProduct& product, const Vals& sums) const {
    product.Store(sums, products_);
    Barrier();
    return SharedLoad(F32[each_], products_.At(OwnRow(), OwnColumn() * 4).offset);
  }

  Val AcrossRow(Val x, Team::Combine combine) const {
    const Val row = exchange_ + OwnRow() * (4 * parts_);
    SharedStore(row + Thread() / rows_ * 4, x);
    Barrier();
    return Fold(SharedLoad(F32[parts_], row), combine);
  }

  Heads heads_;
  GpuTarget target_;
  Dot dot_;
  int rows_;
  int parts_;  // Threads per row,
  int each_;   // and the columns that each takes.
  int element_bytes_;
  Tile left_{};
  Tile right_{};
  Tile products_{};  // In the place of the right matrix.
  Val exchange_;
};

}  // namespace

void EmitFlashAttention(kernel::AttentionOp attention, GpuEmitter& emitter) {
  FlashAttention schedule(attention, emitter);
  emitter.AddGroupStage(schedule.shape(), kThreads, [&](Task& task) { schedule.Emit(task); });
}

}  // namespace lathe::gpu
