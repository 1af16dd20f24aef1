// The quantizer's linear algebra, on square tiles that fit the first-level cache.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/devices/thread_pool.h"
#include "support/arithmetic.h"

namespace lathe::quantize {

inline constexpr int kTile = 64;

// Tiles that follow each other in memory form a panel: a tall matrix, kTile wide.
struct alignas(kTile * sizeof(float)) Tile {
  float at[kTile][kTile] = {};
};

// The upper triangle of a square matrix, padded to whole tiles. Panel p has the columns from
// p * kTile on, down to the diagonal.
class Triangle {
 public:
  explicit Triangle(int64_t width) : panels_(CeilDiv(width, kTile)), tiles_(Start(panels_)) {}

  int64_t panels() const { return panels_; }
  Tile* panel(int64_t p) { return &tiles_[Start(p)]; }
  const Tile* panel(int64_t p) const { return &tiles_[Start(p)]; }
  float at(int64_t i, int64_t j) const {
    return panel(j / kTile)[i / kTile].at[i % kTile][j % kTile];
  }

 private:
  static int64_t Start(int64_t p) { return p * (p + 1) / 2; }

  int64_t panels_;
  std::vector<Tile> tiles_;
};

// sum += A^T B, for two panels of `depth` tiles.
void AddProduct(const Tile* a, const Tile* b, int64_t depth, Tile& sum);

// Replaces H by the R of H = R^T R. False if H is not positive definite.
bool Cholesky(Triangle& matrix, ThreadPool& pool);

// The instructions that the quantizer runs on: the host's best, unless a test assigns a lesser one.
// AVX2 and AVX-512 give the same bits.
enum class Vectors : uint8_t { kBaseline, kAvx2, kAvx512 };
Vectors& VectorsInUse();

}  // namespace lathe::quantize
