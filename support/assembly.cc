#include "support/assembly.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "support/arithmetic.h"

namespace lathe {
namespace {

void SetNibblesApart(const uint8_t* from, uint8_t* to) {
  std::array<uint8_t, 16> in;
  std::memcpy(in.data(), from, in.size());
  for (int i = 0; i < 8; ++i) {
    to[2 * i] = (in[i] & 15) | in[i + 8] << 4;
    to[2 * i + 1] = in[i] >> 4 | (in[i + 8] & 0xF0);
  }
}

// The bytes of a part that hold its rows from `first` to `last`.
Bytes Extent(const Assembly& whole, const Assembly::Part& part, int64_t first, int64_t last) {
  const int64_t group = part.even_rows_first ? 8 : 1;
  const int64_t lowest = first / part.rows_sharing / group * group;
  const int64_t highest = RoundUp(last / part.rows_sharing + 1, group) - 1;
  const int64_t columns = CeilDiv(whole.blocks, part.blocks_sharing) * part.count;
  const int64_t begin = lowest * part.row_stride / 8;
  const int64_t end =
      CeilDiv(highest * part.row_stride + (columns - 1) * part.column_stride + part.bits, 8);
  return part.data.bytes.first(std::min(end, std::ssize(part.data.bytes))).subspan(begin);
}

// Fills one part's share of the blocks from `begin` to `end`, in up to kTileRows of its rows.
void Gather(const Assembly& whole, const Assembly::Part& part, std::span<const int64_t> wanted,
            int64_t begin, int64_t end, uint8_t* out, Locator locate) {
  const int64_t rows = std::ssize(wanted);
  const Bytes extent = Extent(whole, part, wanted.front(), wanted.back());
  const int64_t skipped_bits = 8 * (extent.data() - part.data.bytes.data());
  std::array<uint64_t, Assembly::kTileRows> starts;
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t row = wanted[r] / part.rows_sharing;
    const int64_t place = part.even_rows_first ? row / 8 * 8 + row % 2 * 4 + row % 8 / 2 : row;
    starts[r] = place * part.row_stride - skipped_bits;
  }
  const auto* data = reinterpret_cast<const uint8_t*>(locate(extent));
  const int64_t row_bytes = whole.row_bytes();
  const int64_t next = part.column_stride;
  const int bits = part.bits;
  // Calls `move` with a destination and a position in bits, for every `step`-th element.
  const auto each = [&](int step, auto move) {
    for (int64_t block = begin; block < end; ++block) {
      for (int j = 0; j < part.count; j += step) {
        uint8_t* to = out + block * whole.block_bytes + part.byte + j * bits / 8;
        const uint64_t column = (block / part.blocks_sharing * part.count + j) * next;
        for (int64_t r = 0; r < rows; ++r) move(to + r * row_bytes, starts[r] + column);
      }
    }
  };
  if (part.nibbles_apart) {
    each(1, [=](uint8_t* to, uint64_t at) { SetNibblesApart(data + at / 8, to); });
  } else if (bits == 32) {  // Such elements are many, and a known size makes each a plain move.
    each(1, [=](uint8_t* to, uint64_t at) { std::memcpy(to, data + at / 8, 4); });
  } else if (bits == 16) {
    each(1, [=](uint8_t* to, uint64_t at) { std::memcpy(to, data + at / 8, 2); });
  } else if (bits >= 8) {
    each(1, [=](uint8_t* to, uint64_t at) { std::memcpy(to, data + at / 8, bits / 8); });
  } else if (part.count == 1) {
    each(1, [=](uint8_t* to, uint64_t at) {
      *to = (data[at / 8] | data[(at + bits - 1) / 8] << 8) >> at % 8 & ((1 << bits) - 1);
    });
  } else {
    each(2, [=](uint8_t* to, uint64_t at) {
      *to = (data[at / 8] >> at % 8 & 15) | data[(at + next) / 8] >> at % 8 << 4;
    });
  }
}

// Goes by eight codes, which fill whole bytes. `codes` has room for a row's.
void Reorder(const Assembly& whole, uint8_t* row, uint8_t* codes) {
  const int64_t per_block = std::ssize(whole.order) / whole.blocks;
  const Assembly::Part& part = whole.matrices[0][0];
  const int64_t bits = part.count * int64_t{part.bits} / per_block;
  const auto each = [&](auto visit) {
    for (int64_t block = 0; block < whole.blocks; ++block) {
      for (int64_t i = 0; i < per_block / 8; ++i) {
        visit(row + block * whole.block_bytes + i * bits, block * per_block + 8 * i);
      }
    }
  };
  each([=](const uint8_t* bytes, int64_t first) {
    uint64_t word = 0;
    for (int i = 0; i < bits; ++i) word |= uint64_t{bytes[i]} << 8 * i;
    for (int i = 0; i < 8; ++i, word >>= bits) codes[first + i] = word & ((1 << bits) - 1);
  });
  each([=, order = whole.order.data()](uint8_t* bytes, int64_t first) {
    uint64_t word = 0;
    for (int i = 7; i >= 0; --i) word = word << bits | codes[order[first + i]];
    for (int i = 0; i < bits; ++i) bytes[i] = word >> 8 * i;
  });
}

}  // namespace

int64_t Assembly::Passes(int64_t bytes) const {
  if (compute || original) return 1;
  const Part& codes = matrices[0][0];
  if (codes.column_stride <= codes.row_stride) return 1;
  return std::min(blocks, CeilDiv(std::ssize(codes.data.bytes), bytes));
}

void Assembly::Write(int64_t pass, int64_t passes, int64_t first, int64_t count, std::byte* out,
                     Locator locate) const {
  if (compute) return compute(first, count, out);
  if (original) {
    std::vector<std::byte> unconverted(count * original->row_bytes());
    original->Write(0, 1, first, count, unconverted.data(), locate);
    return convert(unconverted, out);
  }
  const int64_t begin = blocks * pass / passes;
  const int64_t end = blocks * (pass + 1) / passes;
  std::vector<uint8_t> codes(order.size());
  std::vector<int64_t> tile;  // Rows of one matrix.
  for (int64_t done = 0; done < count; done += std::ssize(tile)) {
    const int64_t matrix = selection.SourceRow(first + done) / matrix_rows;
    tile.clear();
    for (int64_t r = done; r < std::min(count, done + kTileRows); ++r) {
      const int64_t row = selection.SourceRow(first + r) - matrix * matrix_rows;
      if (row < matrix_rows) tile.push_back(row);
    }
    auto* to = reinterpret_cast<uint8_t*>(out) + done * row_bytes();
    for (const Part& part : matrices[matrix]) Gather(*this, part, tile, begin, end, to, locate);
    if (order.empty() || end < blocks) continue;
    for (size_t r = 0; r < tile.size(); ++r) Reorder(*this, to + r * row_bytes(), codes.data());
  }
}

std::vector<FileSlice> Assembly::Extents(int64_t first, int64_t count) const {
  if (original) return original->Extents(first, count);
  std::vector<FileSlice> extents;
  if (compute) return extents;
  const int64_t last = selection.SourceRow(first + count - 1);
  for (int64_t row = selection.SourceRow(first); row <= last; row = RoundUp(row + 1, matrix_rows)) {
    const int64_t start = row / matrix_rows * matrix_rows;
    for (const Part& part : matrices[row / matrix_rows]) {
      extents.push_back({part.data.file, Extent(*this, part, row - start,
                                                std::min(last - start, matrix_rows - 1))});
    }
  }
  return extents;
}

std::optional<FileSlice> Assembly::InOnePiece(int64_t first, int64_t count) const {
  if (compute || original || !order.empty()) return std::nullopt;
  const int64_t row = selection.SourceRow(first);
  const int64_t last = selection.SourceRow(first + count - 1);
  if (last - row + 1 != count || row / matrix_rows != last / matrix_rows) return std::nullopt;
  const Matrix& matrix = matrices[row / matrix_rows];
  const Part& part = matrix.front();
  const bool whole_rows = matrix.size() == 1 && blocks == 1 && part.bits == 8 * row_bytes() &&
                          part.row_stride == part.bits && part.rows_sharing == 1;
  if (!whole_rows || part.even_rows_first || part.nibbles_apart) return std::nullopt;
  return FileSlice{part.data.file, Extent(*this, part, row % matrix_rows, last % matrix_rows)};
}

void Assembly::Release(int64_t first, int64_t count) const {
  if (original) return original->Release(first, count);
  const auto matrix_of = [&](int64_t row) { return selection.SourceRow(row) / matrix_rows; };
  const int64_t last = compute ? std::ssize(matrices) - 1 : matrix_of(first + count - 1);
  for (int64_t matrix = compute ? 0 : matrix_of(first); matrix <= last; ++matrix) {
    for (const Part& part : matrices[matrix]) {
      if (part.data.file) part.data.file->Release(part.data.bytes);
    }
  }
}

}  // namespace lathe
