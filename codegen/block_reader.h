// Emits the code that reads a block, for any format in any layout.
#pragma once

#include <map>
#include <vector>

#include "codegen/builder.h"
#include "codegen/layout.h"
#include "codegen/lookup.h"

namespace lathe::emit {

struct BitMove {
  int from;  // A position in the layout.
  int to;    // A bit of the result.
};

// The address of a word of row `row` of a panel's block.
Val WordAddress(const Layout& layout, Layout::Word word, Val block, Val row);

// Reads `lanes` neighbouring rows at once, from `row` of the panel on. It remembers what it has
// loaded, so it serves one stretch of straight code.
class BlockReader {
 public:
  BlockReader(const Layout& layout, Val block, Val row, int lanes)
      : layout_(&layout), block_(block), row_(row), lanes_(lanes) {}
  virtual ~BlockReader() = default;

  // An I32 per row. Bits that move by the same distance within a word share a shift and a mask.
  Val Gather(std::vector<BitMove> moves);
  // `count` neighbouring elements of a plane, `stride` bits apart in an I32 per row.
  virtual Val Elements(int plane, int first_weight, int count, int stride);

  // An integer expression modulo 256, as I8: four weights per row. A single row may ask for more.
  // Of what a mask keeps, it gives the four values that the next eight weights have.
  Val Codes(const Expression& e, int first_weight, int weights = 4);
  // The masks of a sparse code for 32 weights, one to a byte of an I32 per row. They are put in
  // order, as by KeptPairs::Of.
  Val Masks(const Expression& e, int first_weight);
  // An expression as F32: one weight per row. A single row may ask for more.
  Val Floats(const Expression& e, int first_weight, int weights = 1);
  // The weight itself, as F32.
  Val Decoded(int weight);

  // As an I32 per row.
  virtual Val LoadWord(Layout::Word word) const;
  // A reader for which each row's words lie so many bytes further on.
  BlockReader Moved(Val bytes) const {
    return {*layout_, block_ + bytes * layout_->panel(), row_, lanes_};
  }

 protected:
  // The bits from `low` on of four neighbouring elements, one element to a byte.
  virtual Val Bytes(int plane, int first_weight, int low);
  // A number that depends on a weight's place in the block.
  virtual Val ByPlace(int weight, llvm::function_ref<int(int)> number) { return number(weight); }

 private:
  // As Codes, in an I32 per row.
  Val Quad(const Expression& e, int first_weight);
  Val PlaneQuad(int plane, int first_weight);
  Val CodebookQuad(const Expression& e, int first_weight);
  Val MaskedQuad(const Expression& e, int first_weight);
  Val PlaneFloats(int plane, int first_weight, int weights);

  const Layout* layout_;
  Val block_;
  Val row_;
  int lanes_;
  std::map<int, Val> words_;
  std::map<std::pair<const int*, int>, Entries> entries_;  // By their codebook and first weight.
};

}  // namespace lathe::emit
