#include "quantize/tiles.h"

#include <cmath>

#include "quantize/lanes.h"
#include "runtime/devices/cpu_features.h"

namespace lathe::quantize {
namespace {

constexpr int kLineFloats = 16;

// The part of sum += A^T B that fits the registers. It prefetches kTile lines from `ahead` on.
template <typename R, int kRows>
LATHE_INLINE inline void AddPatch(const Tile& a, const Tile& b, int row, int column, Tile& sum,
                                  const float* ahead) {
  using Vector [[gnu::vector_size(R::floats * sizeof(float))]] = float;
  Vector sums[kRows][R::wide];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    const auto* from = reinterpret_cast<const Vector*>(&sum.at[row + i][column]);
#pragma GCC unroll 4
    for (int v = 0; v < R::wide; ++v) sums[i][v] = from[v];
  }
#pragma GCC unroll 2
  for (int k = 0; k < kTile; ++k) {
    __builtin_prefetch(ahead + k * kLineFloats, 0, 2);
    const auto* right = reinterpret_cast<const Vector*>(&b.at[k][column]);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < R::wide; ++v) sums[i][v] += a.at[k][row + i] * right[v];
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    auto* to = reinterpret_cast<Vector*>(&sum.at[row + i][column]);
#pragma GCC unroll 4
    for (int v = 0; v < R::wide; ++v) to[v] = sums[i][v];
  }
}

// Row i of R from the same row of H, less the share of the earlier rows of this tile.
LATHE_INLINE inline Lanes Eliminate(const Tile& diagonal, const Lanes* rows, int i) {
  Lanes row = rows[i];
  for (int k = 0; k < i; ++k) row -= diagonal.at[k][i] * rows[k];
  return row;
}

bool FactorDiagonal(Tile& tile) {
  Vectorized([&](auto) LATHE_INLINE {
    Lanes* rows = RowsOf(&tile);
    for (int i = 0; i < kTile; ++i) {
      rows[i] = Eliminate(tile, rows, i);
      rows[i] /= std::sqrt(tile.at[i][i]);
      for (int j = 0; j < i; ++j) tile.at[i][j] = 0;
    }
  });
  return tile.at[kTile - 1][kTile - 1] > 0;  // A bad pivot makes all later ones NaN.
}

void SolveBesideDiagonal(const Tile& diagonal, Tile& tile) {
  Vectorized([&](auto) LATHE_INLINE {
    Lanes* rows = RowsOf(&tile);
    for (int i = 0; i < kTile; ++i) rows[i] = Eliminate(diagonal, rows, i) / diagonal.at[i][i];
  });
}

}  // namespace

void AddProduct(const Tile* a, const Tile* b, int64_t depth, Tile& sum) {
  Vectorized([&]<typename R>(R) LATHE_INLINE {
    constexpr int kRows = 6;
    constexpr int kLeft = kTile % kRows;
    for (int64_t t = 0; t < depth; ++t) {
      const int64_t next = t + 1 < depth ? t + 1 : t;
      for (int column = 0; column < kTile; column += R::floats * R::wide) {
        for (int patch = 0; patch < kTile / kRows; ++patch) {
          // Each patch fetches a quarter of one of the next two tiles.
          const float* ahead = (patch % 8 < 4 ? a : b)[next].at[patch % 4 * kTile / 4];
          AddPatch<R, kRows>(a[t], b[t], patch * kRows, column, sum, ahead);
        }
        AddPatch<R, kLeft>(a[t], b[t], kTile - kLeft, column, sum, sum.at[0]);
      }
    }
  });
}

bool Cholesky(Triangle& matrix, ThreadPool& pool) {
  for (int64_t i = 0; i < matrix.panels(); ++i) {
    pool.Run(matrix.panels() - i, [&](int64_t task, int) {
      Tile* panel = matrix.panel(i + task);
      Tile above;
      AddProduct(matrix.panel(i), panel, i, above);
      for (int k = 0; k < kTile; ++k) RowsOf(panel + i)[k] -= RowsOf(&above)[k];
    });
    Tile& diagonal = matrix.panel(i)[i];
    if (!FactorDiagonal(diagonal)) return false;
    pool.Run(matrix.panels() - i - 1, [&](int64_t task, int) {
      SolveBesideDiagonal(diagonal, matrix.panel(i + 1 + task)[i]);
    });
  }
  return true;
}

Vectors& VectorsInUse() {
  static Vectors vectors = [] {
    if (!HostHas("avx2") || !HostHas("fma")) return Vectors::kBaseline;
    const bool wide =
        HostHas("avx512f") && HostHas("avx512dq") && HostHas("avx512bw") && HostHas("avx512vl");
    return wide ? Vectors::kAvx512 : Vectors::kAvx2;
  }();
  return vectors;
}

}  // namespace lathe::quantize
