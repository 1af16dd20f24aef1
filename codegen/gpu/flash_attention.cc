// Attention for a tile of rows and one head, a page at a time.
#include "codegen/cache.h"
#include "codegen/gpu/attention_tile.h"
#include "codegen/gpu/heads.h"
#include "codegen/gpu/kernels.h"

namespace lathe::gpu {
namespace {

class FlashAttention {
 public:
  static constexpr int kThreads = AttentionTile::kThreads;

  FlashAttention(kernel::AttentionOp op, GpuEmitter& emitter)
      : heads_(op),
        target_(emitter.target()),
        dot_(emitter.define().getArithmetic().value_or("f32")),
        rows_(static_cast<int>(emitter.schedule().getTaskRows())) {}

  StageShape shape() const { return {"", heads_.count, rows_, 0, 2 * rows_ * heads_.size}; }

  // The tile's rows may be of several sequences. Each one's run of rows is a tile of its own.
  void Emit(Task& task) const {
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
  static constexpr int kSide = AttentionTile::kSide;
  static constexpr int kPiece = AttentionTile::kPiece;
  static_assert(kSide == kPagePositions);

  void Run(Task& task, Val first_row, Val live_rows) const {
    const AttentionTile tile(task, target_, dot_,
                             {rows_, heads_.size, heads_.size, /*transposed=*/false, heads_.scale},
                             live_rows);
    const auto row_at = [&](Val local) { return first_row + Min(local, live_rows - 1); };
    const Heads::Range own = heads_.Visible(task, row_at(tile.OwnQuery()));
    const Heads::Range all = {heads_.Visible(task, first_row).begin,
                              heads_.Visible(task, row_at(rows_)).end};
    const CacheView keys(task, heads_.keys);
    const CacheView values(task, heads_.values);
    const Val cached = task.unit / heads_.sharing;
    const Val head_bytes = task.unit * (4 * heads_.size);

    Vals state = tile.Start(heads_.FirstMaximum(task, task.unit), heads_.FirstSum());
    For(all.first_page(), all.end_page(), 1, state, [&](Val page) {
      const auto queries_and_keys = [&](Val chunk, int depth) {
        const Val head = keys.Head(first_row, page, cached);
        Stage(tile.cached(), depth, {heads_.size - chunk, kSide}, keys.f16(),
              [&](Val d, Val slot) { return keys.Address(head, slot, d + chunk); });
        Stage(tile.queries(), rows_, {rows_, heads_.size - chunk}, false, [&](Val row, Val d) {
          return task.RowAddress(heads_.queries, row_at(row)) + head_bytes + (d + chunk) * 4;
        });
      };
      const Val seen = own.Holds(page * kSide + tile.OwnColumn(), tile.columns());
      tile.Add(state, seen, queries_and_keys, [&](Val chunk, int) {
        const Val head = values.Head(first_row, page, cached);
        // Slots past the last row's may hold NaN, which a share of zero would not cancel.
        Stage(tile.cached(), kSide, {all.end - page * kSide, heads_.size - chunk}, values.f16(),
              [&](Val slot, Val d) {
                return values.Address(head, heads_.InWindow(all, page, slot), d + chunk);
              });
      });
    });

    const Val inverse = 1 / tile.SumOf(state);
    If(tile.OwnQuery() < live_rows, [&] {
      const Val row = task.RowAddress(heads_.result, first_row + tile.OwnQuery());
      tile.StoreOutput(state, row + head_bytes, inverse);
    });
  }

  struct Extent {
    Val rows;
    Val columns;
  };

  // Brings a matrix to shared memory, with zeros beyond its extent.
  void Stage(Tile tile, int rows, Extent extent, bool from_halves,
             llvm::function_ref<Val(Val row, Val column)> address) const {
    constexpr int kPieces = kSide / kPiece;
    const int words = dot_.RecordWords(kPiece);
    const Val column = Thread() % kPieces * kPiece;
    for (int first = 0; first < rows; first += kThreads / kPieces) {
      const Val row = Thread() / kPieces + first;
      const Val to = tile.At(row, Thread() % kPieces * (4 * words)).offset;
      const auto copy = [&] {
        const Val from = address(row, column);
        if (from_halves == dot_.halves()) {
          for (int i = 0; i < 4 * words; i += 16) CopyAsync(to + i, from + i);
        } else {
          SharedStore(to, from_halves ? HalfToFloat(Load(I16[kPiece], from))
                                      : FloatToHalf(Load(F32[kPiece], from)));
        }
      };
      If((row < extent.rows) & (column < extent.columns), copy,
         [&] { SharedStore(to, Val(0).As(I32[words])); });
    }
  }

  Heads heads_;
  GpuTarget target_;
  Dot dot_;
  int rows_;
};

}  // namespace

void EmitFlashAttention(kernel::AttentionOp attention, GpuEmitter& emitter) {
  const FlashAttention schedule(attention, emitter);
  emitter.AddGroupStage(schedule.shape(), FlashAttention::kThreads,
                        [&](Task& task) { schedule.Emit(task); });
}

}  // namespace lathe::gpu
