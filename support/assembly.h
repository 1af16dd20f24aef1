// A matrix that a model's files spread over several tensors, such as codes, scales and zeros, and
// the moves that put it together as rows of blocks. No value is changed on the way.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/files.h"

namespace lathe {

struct Assembly {
  // One tensor, as a grid of elements. Its size has been checked against the grid.
  struct Part {
    FileSlice data;
    int bits = 0;               // Of an element. Below 8, a block takes one, or pairs of 4 bits.
    int64_t row_stride = 0;     // In bits.
    int64_t column_stride = 0;  // In bits.
    int count = 1;              // How many elements each block takes,
    int byte = 0;               // and where it puts them.
    int64_t rows_sharing = 1;   // Neighbours that take the same elements.
    int64_t blocks_sharing = 1;
    bool even_rows_first = false;  // In each eight rows, as in AWQ.
  };

  // Rows go fastest in tiles of this many, which use whole cache lines of a transposed tensor.
  static constexpr int64_t kTileRows = 128;

  int64_t row_bytes() const { return blocks * block_bytes; }
  // Any row of a transposed tensor lies all over it. Such rows are written in passes, in order,
  // each of which reads about `bytes` of the tensor.
  int64_t Passes(int64_t bytes) const;
  // Writes one pass's share of `count` rows, from `first` on, to the start of `out`.
  void Write(int64_t pass, int64_t passes, int64_t first, int64_t count, std::byte* out) const;
  // Takes the parts out of this process's resident memory.
  void Release() const;

  int64_t rows = 0;
  int64_t blocks = 0;  // In a row.
  int block_bytes = 0;
  std::vector<Part> parts;  // The first fills the start of each block with a stream of codes.
  // If not empty, code i of a row is the one that the file has in column order[i].
  std::vector<int32_t> order;
};

}  // namespace lathe
