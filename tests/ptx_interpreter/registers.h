// Gives rows to a kernel's registers and constants. LLVM never reuses a register, so without
// sharing rows, a large kernel's would not fit in the host's caches.
#pragma once

#include <unordered_map>
#include <vector>

#include "tests/ptx_interpreter/kernel.h"

namespace lathe::ptx {

class Registers {
 public:
  // The special registers get the first numbers.
  Registers();

  // Gives the first's number. A predicate has one bit.
  int Declare(int bits, int count = 1);
  int Constant(int bits, uint64_t value);
  int Bits(int number) const { return values_[number].bits; }

  // Call these two in the order of the text.
  void Use(int number, int instruction, int operand, bool overwrites);
  void Label() { ++block_; }

  // Fills in the instructions' rows. False if there are too many.
  bool Assign(Kernel& kernel);

 private:
  struct Value {
    int bits;
    int row = -1, block = -1, first = -1, last = -1;
    bool temporary = false;  // Written and then read, with no label between.
  };
  struct Mention {
    int number, instruction, operand;
  };

  std::vector<Value> values_;
  std::vector<Mention> mentions_;
  std::unordered_map<uint64_t, int> constants_[2];  // By whether they take two rows.
  int block_ = 0;
};

}  // namespace lathe::ptx
