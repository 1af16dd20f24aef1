// Table lookups, in the best way that the instruction set has. All ways give the same values, and
// the plainest is the others' portable definition.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "codegen/builder.h"
#include "ir/formats/expression.h"

namespace lathe::emit {

// Each byte of the I32 lanes becomes its entry, modulo 256, in a table of up to 16.
Val LookUpBytes(const std::vector<int>& table, Val indices);
// The n-th byte of each I32 lane, in all four of its bytes.
Val RepeatByte(Val words, int n);

// Whether the expression has a codebook whose indices, in vectors of `lanes`, pass through the
// stack. Its Entries should then be made well before they are read.
bool StacksIndices(const Expression& e, int lanes);

// Four entries of a codebook for each lane.
class Entries {
 public:
  // A lane's n-th index is its n-th byte of `low`, plus 256 times that of `high`.
  Entries(const Expression& codebook, Val low, std::optional<Val> high);

  // The four values from `first` on, one to a byte. They are counted through the entries.
  Val Quad(int first);

 private:
  Val Word(int n);

  int span_;
  int lanes_;
  int used_bits_ = 0;  // Those that any of the codebook's values has.
  // Where permutes hold the codebook: the low and the high bytes of entries squeezed into 16 bits.
  Vals halves_;
  // Elsewhere, an I32 for each entry, with a nibble for each value.
  std::array<std::optional<Val>, 4> words_;
  Val table_;
  // Copies of the indices that are still to be loaded. With high bits, the even and the odd ones.
  Vals on_stack_;
};

}  // namespace lathe::emit
