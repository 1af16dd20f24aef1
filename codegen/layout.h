// Where the bits of a format's planes lie. Packing a weight is a change from one layout to another.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/formats/format.h"
#include "ir/graph.h"

namespace lathe::emit {

// Elements are cut into slices that divide a byte, such as six bits into four and two. This is the
// width of the one that starts at the bit `low`.
int SliceBits(const Plane& plane, int low);

// One block of one row. Float formats, whose blocks are single values, are taken 16 at a time.
class Layout {
 public:
  struct Word {
    int offset;
    int bytes;
  };

  // As the type says: as stored if its panel is 0, else packed.
  //
  // A packed block is cut into words, and the words of `panel` rows are interleaved, so that one
  // vector load gives the same word of neighbouring rows. The scales come first. A word of codes
  // holds the bits of four neighbouring weights, one weight to a byte, then those of the next four
  // above them: a shift and a mask make an operand for a dot instruction. A codebook's indices,
  // masks and kept codes lie likewise, trits stay as they are stored, and parity bits are written
  // out.
  static Layout Of(graph::WeightType type) { return Of(type.format(), type.getPanel()); }
  static Layout Of(const Format& format, int64_t panel);

  const Format& format() const { return *format_; }
  const std::string& name() const { return name_; }
  int panel() const { return panel_; }
  int values() const { return values_; }
  int bytes() const { return bytes_; }
  const std::vector<Word>& words() const { return words_; }

  int Position(int plane, int element, int bit) const;
  int Elements(int plane) const { return values_ / format_->planes[plane].period; }
  // The word to load for a bit.
  Word WordAt(int position) const;

  int64_t Blocks(int64_t width) const;
  int64_t RowBytes(int64_t width) const;
  int64_t Bytes(int64_t rows, int64_t width) const;
  // Of all of a stack's matrices.
  static int64_t BytesOf(graph::WeightType type) {
    return type.getMatrices() * Of(type).Bytes(type.getRows(), type.getWidth());
  }

 private:
  Layout(const Format& format, std::string name, int panel);
  void Place(int plane, int element, int bit, int position);
  void AddWords(int bits, int widest);
  void PackShared();
  void PackPerWeight();
  void PackSlices(int plane, int first, int count);
  void PackTrits(int plane);

  const Format* format_;
  std::string name_;
  int panel_;
  int values_;
  int bytes_ = 0;
  std::vector<Word> words_;
  std::vector<std::vector<int>> positions_;
};

}  // namespace lathe::emit
