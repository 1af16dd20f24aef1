// The arithmetic of a GPU's products. Some values of the input make a record, and as many weights
// make operands. Both are lists of words, which pass unchanged through any kind of memory.
#pragma once

#include <span>

#include "codegen/gpu/group_reader.h"

namespace lathe::gpu {

class Dot {
 public:
  // Records are made of this many values.
  static constexpr int kRecordValues = 32;

  // `arithmetic` is as in kernel.define. One set of operands serves all the formats.
  explicit Dot(llvm::StringRef arithmetic, std::span<const Format* const> formats = {});
  // It only makes records, and SparseDot multiplies them.
  static Dot Sparse();

  bool halves() const { return kind_ == Kind::kHalves; }
  bool floats() const { return kind_ == Kind::kFloats; }
  bool sparse() const { return kind_ == Kind::kSparse; }
  // The fewest values that a product takes.
  int step() const;
  int RecordWords(int values) const;
  int OperandWords(int values) const;

  // As I32. With int8 it takes one step's values.
  Val Record(Val values) const;
  // Of the reader's group, each as I32 with a lane per row of the weight.
  Vals Operands(GroupReader& reader) const;
  // Adds the products to the F32 sums. Halves are for the matrix unit alone.
  Val Accumulate(Val sums, const Vals& operands, Val record) const;

 private:
  enum class Kind : uint8_t { kBytes, kSparse, kHalves, kFloats };

  Kind kind_;
  int runs_ = 1;  // How many scales a group of weights has.
  bool offsets_ = false;
  int bias_ = 0;  // What the integer sums make up for.
};

// Two values each, as I32 words.
Val PackHalves(Val floats);

}  // namespace lathe::gpu
