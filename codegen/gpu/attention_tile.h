// Flash attention for a tile of queries that read the same keys and values, 64 positions at a time.
// Both products are tile products, of halves on the matrix unit or of floats in registers. Vectors
// pass through shared memory in chunks of 64 dimensions. A thread keeps a part of one query's
// running softmax and output.
#pragma once

#include "codegen/gpu/tile_product.h"

namespace lathe::gpu {

class AttentionTile {
 public:
  static constexpr int kThreads = TileProduct::kThreads;
  static constexpr int kSide = TileProduct::kColumns;  // Slots in a block; dimensions in a chunk.
  static constexpr int kPiece = 2 * kQuad;             // The values that a thread moves at a time.

  struct Shape {
    int queries;
    int64_t key_size;
    int64_t value_size;
    bool transposed;  // As TileProduct takes the keys.
    float scale;
  };
  AttentionTile(Task& task, const GpuTarget& target, const Dot& dot, const Shape& shape,
                Val live_queries);

  int element_bytes() const { return dot_.halves() ? 2 : 4; }
  Tile queries() const { return left_; }
  Tile cached() const { return right_; }

  // The thread's query, and its part of each block and each chunk.
  Val OwnQuery() const { return Thread() % shape_.queries; }
  Val OwnColumn() const { return Thread() / shape_.queries * columns(); }
  int columns() const { return kSide * shape_.queries / kThreads; }

  // The maximum, a part of the sum, and a part of each chunk of the output.
  Vals Start(Val maximum, Val sum) const;
  // Takes in a block, of which the thread's query sees `seen`. The first callback fills both
  // tiles, `depth` dimensions from `chunk` on, and the second fills `cached` with values.
  using Fill = llvm::function_ref<void(Val chunk, int depth)>;
  void Add(Vals& state, Val seen, Fill queries_and_keys, Fill values) const;
  // Of the whole query. All threads must call this.
  Val SumOf(const Vals& state) const { return AcrossQuery(state[1], Sum); }
  // The thread's part of the output at `address`, times the factor.
  void StoreOutput(const Vals& state, Val address, Val factor) const;

 private:
  void Multiply(Vals& sums, int depth, bool transposed) const;
  Val Own(const Vals& sums) const;
  Val AcrossQuery(Val x, Team::Combine combine) const;

  const Dot& dot_;
  Shape shape_;
  TileProduct product_;
  Tile left_{};
  Tile right_{};
  Tile products_{};  // In the place of the right matrix.
  Val exchange_;
};

}  // namespace lathe::gpu
