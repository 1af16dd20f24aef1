#include "codegen/conversion.h"

#include "codegen/block_reader.h"
#include "codegen/emitter.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::emit {
namespace {

constexpr int64_t kPieceBytes = 2048;

// A row's first block, and its place in the panel that shares that block.
struct RowStart {
  Val block;
  Val row;
};

int64_t BlockStride(const Layout& layout) { return layout.bytes() * std::max(layout.panel(), 1); }

RowStart Locate(const Layout& layout, int64_t width, Val weight, Val row) {
  const int panel = std::max(layout.panel(), 1);
  return {weight + row / panel * (panel * layout.RowBytes(width)), row % panel};
}

// A stored row of floats may end inside a block of 16. It is then read from a padded copy.
RowStart LocateWholeBlocks(const Layout& layout, int64_t width, Val weight, Val row,
                           Scratch& scratch) {
  const RowStart start = Locate(layout, width, weight, row);
  const int64_t stored = layout.RowBytes(width);
  const int64_t whole = layout.Blocks(width) * layout.bytes();
  if (stored == whole) return start;
  const Val copy = scratch.Take(whole);
  For(stored, [&](Val i) { Store(copy + i, Load(I8, start.block + i)); });
  For(stored, whole, 1, [&](Val i) { Store(copy + i, Val(0).As(I8)); });
  return {copy, 0};
}

void Decode(const Layout& layout, RowStart start, Val floats, int64_t width) {
  const Format& format = layout.format();
  const Vals arguments = {start.block, start.row, floats, layout.Blocks(width)};
  Subroutine("decode_" + layout.name(), arguments, [&](const Vals& p) {
    For(p[3], [&](Val b) {
      BlockReader reader(layout, p[0] + b * BlockStride(layout), p[1], 1);
      const Val out = p[2] + b * (4 * layout.values());
      for (int i = 0; i < layout.values(); i += 16) {
        if (format.block_values == 1) return Store(out, reader.Floats(format.code, 0, 16));
        const Val codes = format.quantized() ? Convert(reader.Codes(format.code, i, 16), F32)
                                             : reader.Floats(format.code, i, 16);
        const Val scaled = codes * reader.Floats(format.scale, i);
        Store(out + 4 * i,
              format.offset.IsConstant(0) ? scaled : scaled + reader.Floats(format.offset, i));
      }
    });
  });
}

// Reads a block of several stored rows, one to a lane. Four words of each come in one load, and are
// then transposed.
class StoredRowsReader final : public BlockReader {
 public:
  static constexpr int kRows = 4;

  StoredRowsReader(const Layout& layout, Vals blocks)
      : BlockReader(layout, blocks[0], 0, kRows),
        bytes_(layout.bytes()),
        blocks_(std::move(blocks)) {}

  Val LoadWord(Layout::Word word) const override {
    if (loaded_.contains(word.offset)) return loaded_.at(word.offset);
    // No load may leave the block.
    const int first =
        word.offset - static_cast<int>(RoundUp(std::max(word.offset + 16 - bytes_, 0), 4));
    Vals rows;
    for (const Val block : blocks_) {
      rows.push_back(first < 0 ? Load(I32, block + word.offset) : Load(I32[4], block + first));
    }
    if (first < 0) return Concatenate(rows);
    for (int i = 0; i < 4; ++i) {
      const Val words =
          Zip(Zip(rows[0], rows[1], 1, i >= 2), Zip(rows[2], rows[3], 1, i >= 2), 2, i % 2 == 1);
      loaded_.try_emplace(first + 4 * i, words);
    }
    return loaded_.at(word.offset);
  }

 private:
  int bytes_;
  Vals blocks_;
  mutable std::map<int, Val> loaded_;  // By their offsets.
};

// Of one row, or of as many neighbours as a StoredRowsReader takes.
void Repack(const Layout& from, const Layout& to, std::span<const RowStart> sources, RowStart start,
            Val blocks) {
  Vals arguments = {start.block, start.row, blocks, sources[0].row};
  for (const RowStart& source : sources) arguments.push_back(source.block);
  const char* how = sources.size() == 1 && to.panel() > 1 ? "_by_row" : "";
  Subroutine(Cat("pack_", from.name(), "_to_", to.name(), how), arguments, [&](const Vals& p) {
    std::map<int, std::vector<BitMove>> moves;  // By the offset of the word that they fill.
    for (const auto& [plane, description] : llvm::enumerate(to.format().planes)) {
      for (int j = 0; j < to.Elements(plane); ++j) {
        for (int bit = 0; bit < description.bits; ++bit) {
          const int position = to.Position(plane, j, bit);
          const int offset = to.WordAt(position).offset;
          moves[offset].push_back({from.Position(plane, j, bit), position - Field(offset)});
        }
      }
    }
    For(p[2], [&](Val b) {
      const auto pack = [&](BlockReader&& reader) {
        const Val block = p[0] + b * BlockStride(to);
        for (const Layout::Word word : to.words()) {
          Store(WordAddress(to, word, block, p[1]),
                Convert(reader.Gather(moves[word.offset]), {Type::Kind::kInteger, 8 * word.bytes}));
        }
      };
      Vals rows;
      for (const Val first : llvm::drop_begin(p, 4)) rows.push_back(first + b * BlockStride(from));
      if (rows.size() > 1) return pack(StoredRowsReader(from, rows));
      pack(BlockReader(from, rows[0], from.panel() > 1 ? p[3] : 0, 1));
    });
  });
}

void ConvertRow(graph::WeightType from, graph::WeightType to, Val source, Val destination, Val row,
                Val rows, Scratch& scratch) {
  const int64_t width = from.getWidth();
  const Val source_row = Min(row, rows - 1);  // Nothing reads the padding's products.
  Layout layout = Layout::Of(from);
  RowStart start = LocateWholeBlocks(layout, width, source, source_row, scratch);
  if (from.getFormatName() != to.getFormatName()) {
    const Val floats = scratch.Take(4 * RoundUp(width, 16));
    Decode(layout, start, floats, width);
    layout = Layout::Of(to.format(), 0);  // Only f32 is converted to.
    start = {floats, 0};
  }
  const Layout packed = Layout::Of(to);
  Repack(layout, packed, {&start, 1}, Locate(packed, width, destination, row),
         packed.Blocks(width));
}

}  // namespace

void DecodeRow(graph::WeightType type, Val weight, Val row, Val floats, Scratch& scratch) {
  const Layout layout = Layout::Of(type);
  Decode(layout, LocateWholeBlocks(layout, type.getWidth(), weight, row, scratch), floats,
         type.getWidth());
}

void ConvertPanel(graph::WeightType from, graph::WeightType to, Val source, Val destination,
                  Val first_row, Val rows, Scratch& scratch) {
  const Layout stored = Layout::Of(from);
  const Layout packed = Layout::Of(to);
  const int64_t width = from.getWidth();
  const int64_t panel = to.getPanel();
  const int64_t blocks = stored.Blocks(width);
  if (from.getFormatName() != to.getFormatName() || from.getPanel() > 0 ||
      stored.RowBytes(width) != blocks * stored.bytes()) {
    return For(first_row, first_row + panel, 1,
               [&](Val row) { ConvertRow(from, to, source, destination, row, rows, scratch); });
  }
  // Every row writes to every cache line of the panel, so it is filled a piece at a time.
  const int64_t piece = CeilDiv(kPieceBytes, stored.bytes());
  const int together = panel % StoredRowsReader::kRows == 0 ? StoredRowsReader::kRows : 1;
  const Val next_panel = source + (first_row + panel) * stored.RowBytes(width);
  For(0, blocks, piece, [&](Val first) {
    const Val count = Min(Val(blocks) - first, piece);
    For(0, panel, together, [&](Val i) {
      const Val ahead = next_panel + (first * panel + i * count) * stored.bytes();
      For(0, count * (together * stored.bytes()), 64,
          [&](Val offset) { Prefetch(ahead + offset); });
      std::vector<RowStart> in;
      for (int n = 0; n < together; ++n) {
        const RowStart row = Locate(stored, width, source, Min(first_row + i + n, rows - 1));
        in.push_back({row.block + first * stored.bytes(), row.row});
      }
      const RowStart out = Locate(packed, width, destination, first_row + i);
      Repack(stored, packed, in, {out.block + first * BlockStride(packed), out.row}, count);
    });
  });
}

}  // namespace lathe::emit
