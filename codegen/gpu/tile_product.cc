#include "codegen/gpu/tile_product.h"

namespace lathe::gpu {

TileProduct::TileProduct(const GpuTarget& target, const Dot& dot, int rows, Val live_rows)
    : dot_(dot),
      unit_(dot.halves() ? target.matrix : GpuTarget::MatrixUnit{1, kQuad, dot.step(), 1}),
      down_(rows / unit_.m),
      across_(kColumns / unit_.n) {
  // A unit's share is kept near square, which needs the fewest loads. Threads take one quad.
  for (int units = kThreads / unit_.subgroup; units > 1; units /= 2) {
    const bool wide = !dot.halves() || down_ == 1 || across_ * unit_.n > down_ * unit_.m;
    (wide && across_ > 1 ? across_ : down_) /= 2;
  }
  const Val number = dot.halves() ? Subgroup() : Thread();
  const int per_row = kColumns / (across_ * unit_.n);
  first_row_ = number / per_row * (down_ * unit_.m);
  first_column_ = number % per_row * (across_ * unit_.n);
  live_ = first_row_ < live_rows;
}

Vals TileProduct::Zeros() const {
  return Vals(down_ * across_, dot_.halves() ? ZeroTile() : Val(0).As(F32[kQuad]));
}

void TileProduct::Add(Vals& sums, Tile left, Tile right, int depth, bool transposed) const {
  left = left.At(first_row_, 0);
  dot_.halves() ? AddByUnit(sums, left, right, depth, transposed)
                : AddByThread(sums, left, right, depth);
}

void TileProduct::AddByUnit(Vals& sums, Tile left, Tile right, int depth, bool transposed) const {
  right = transposed ? right.At(first_column_, 0) : right.At(0, first_column_ * 2);
  // Lavapipe, with its narrow subgroups, takes quadratic time to compile unrolled tile loads.
  const int unrolled = unit_.subgroup < 16 ? unit_.k : depth;
  For(0, Select(live_, depth, 0), unrolled, sums, [&](Val round) {
    const Val first = unrolled < depth ? round : Val(0);
    const Tile a = left.At(0, first * 2);
    const Tile b = transposed ? right.At(0, first * 2) : right.At(first, 0);
    for (int k = 0; k < unrolled; k += unit_.k) {
      Vals columns;
      for (int n = 0; n < across_ * unit_.n; n += unit_.n) {
        columns.push_back(LoadRightTile(transposed ? b.At(n, 2 * k) : b.At(k, 2 * n), transposed));
      }
      for (int i = 0; i < down_; ++i) {
        const Val rows = LoadLeftTile(a.At(i * unit_.m, 2 * k));
        for (int j = 0; j < across_; ++j) {
          sums[i * across_ + j] = MultiplyTiles(rows, columns[j], sums[i * across_ + j]);
        }
      }
    }
  });
}

void TileProduct::AddByThread(Vals& sums, Tile left, Tile right, int depth) const {
  const int operand_words = dot_.OperandWords(unit_.k);
  const int record_words = dot_.RecordWords(unit_.k);
  For(0, Select(live_, depth / unit_.k, 0), 1, sums, [&](Val step) {
    const Tile columns = right.At(step * operand_words, first_column_ * 4);
    const Tile records = left.At(0, step * (4 * record_words));
    Vals operands;
    for (int i = 0; i < operand_words; ++i) {
      operands.push_back(SharedLoad(I32[kQuad], columns.At(i, 0).offset));
    }
    for (int i = 0; i < down_; ++i) {
      sums[i] = dot_.Accumulate(sums[i], operands,
                                SharedLoad(I32[record_words], records.At(i, 0).offset));
    }
  });
}

void TileProduct::Store(const Vals& sums, Tile to) const {
  to = to.At(first_row_, first_column_ * 4);
  for (const auto& [i, sum] : llvm::enumerate(sums)) {
    const Tile place = to.At(i / across_ * unit_.m, i % across_ * unit_.n * 4);
    dot_.halves() ? StoreTile(place, sum) : SharedStore(place.offset, sum);
  }
}

}  // namespace lathe::gpu
