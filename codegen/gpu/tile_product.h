// A workgroup's product of two matrices in shared memory, with the sums in its registers. Tiled
// matmuls and both products of flash attention are made of this.
#pragma once

#include "codegen/gpu/dot.h"
#include "runtime/devices/gpu_target.h"

namespace lathe::gpu {

// The left matrix has a row of records for each row of the product. The right one has a row for
// each word of the operands. With halves it has one for each value, or if `transposed` for each
// column.
class TileProduct {
 public:
  static constexpr int kThreads = 128;
  static constexpr int kColumns = 64;
  // Rows this much longer than their content start in different banks.
  static constexpr int kSkew = 16;

  // With these, every subgroup has a tile.
  static int64_t FewestRows(const GpuTarget::MatrixUnit& unit) {
    return unit.m * CeilDiv(kThreads / unit.subgroup, kColumns / unit.n);
  }

  // Halves go to the matrix unit. Rows from `live_rows` on may be left out.
  TileProduct(const GpuTarget& target, const Dot& dot, int rows, Val live_rows);

  Vals Zeros() const;
  void Add(Vals& sums, Tile left, Tile right, int depth, bool transposed = false) const;
  // As f32.
  void Store(const Vals& sums, Tile to) const;

 private:
  void AddByUnit(Vals& sums, Tile left, Tile right, int depth, bool transposed) const;
  void AddByThread(Vals& sums, Tile left, Tile right, int depth) const;

  const Dot& dot_;
  GpuTarget::MatrixUnit unit_;  // Without halves, a thread is a unit of one row by a quad.
  int down_;                    // The units' worth of rows and of columns that each one takes.
  int across_;
  Val first_row_;
  Val first_column_;
  Val live_;
};

}  // namespace lathe::gpu
