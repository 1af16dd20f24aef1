// A weight that does not lie in one piece in a model's files, and the moves that put it together as
// rows of blocks. Its codes, scales and zeros may be apart, it may be a stack of matrices, be
// transposed, or be some of the rows of a fused one. No value is changed on the way.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "support/files.h"

namespace lathe {

// Says where some bytes of a file are to be read: in its mapping, or in a copy.
using Locator = absl::FunctionRef<const std::byte*(Bytes)>;
inline const std::byte* InMapping(Bytes bytes) { return bytes.data(); }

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
    bool nibbles_apart = false;    // Of an element's 32 nibbles, byte j gets j and j + 16.
  };
  // The first part fills the start of each block with a stream of codes, if they are reordered.
  using Matrix = std::vector<Part>;

  // `count` rows from `first` on, in every `period` of them.
  struct Selection {
    // A selected row's number among all.
    int64_t SourceRow(int64_t row) const { return row / count * period + first + row % count; }

    int64_t first = 0;
    int64_t count = 1;
    int64_t period = 1;
  };

  // Rows go fastest in tiles of this many, which use whole cache lines of a transposed tensor.
  static constexpr int64_t kTileRows = 128;

  int64_t row_bytes() const { return blocks * block_bytes; }
  // Any row of a transposed tensor lies all over it. Such rows are written in passes, in order,
  // each of which reads about `bytes` of the tensor.
  int64_t Passes(int64_t bytes) const;
  // Writes one pass's share of `count` rows, from `first` on, to the start of `out`.
  void Write(int64_t pass, int64_t passes, int64_t first, int64_t count, std::byte* out,
             Locator locate = InMapping) const;
  // All that Write asks `locate` for lies within these.
  std::vector<FileSlice> Extents(int64_t first, int64_t count) const;
  // Those rows themselves, if they lie in a file just as Write would give them.
  std::optional<FileSlice> InOnePiece(int64_t first, int64_t count) const;
  // Takes what those rows are made of out of this process's resident memory.
  void Release(int64_t first, int64_t count) const;

  int64_t rows = 0;
  int64_t blocks = 0;  // In a row.
  int block_bytes = 0;
  std::vector<Matrix> matrices;  // One below the other.
  int64_t matrix_rows = 0;
  Selection selection;  // Of all the matrices' rows.
  // If not empty, code i of a row is the one that the file has in column order[i].
  std::vector<int32_t> order;
  // If set, it writes the rows, for which moves are not enough, from all of `matrices`.
  std::function<void(int64_t first, int64_t count, std::byte* out)> compute;
  // If set, each row is that of `original` in another format, and there are no `matrices`.
  std::shared_ptr<const Assembly> original;
  std::function<void(Bytes rows, std::byte* out)> convert;
};

}  // namespace lathe
