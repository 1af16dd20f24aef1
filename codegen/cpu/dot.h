// The arithmetic of a matmul, which the format and the target alone decide. Every tile shape and
// every path over the weights goes through it, so all of them give the same bits.
#pragma once

#include <memory>
#include <string>

#include "codegen/block_reader.h"
#include "codegen/cpu/instructions.h"
#include "codegen/cpu/target.h"

namespace lathe::cpu {

// A dot product advances by runs of neighbouring values. A run of the input is prepared once, as a
// record. A run of the weights is a few operands, each a vector with 32 bits per output column.
class Dot {
 public:
  struct Shape {
    std::string arithmetic;  // "int8", "bf16" or "f32".
    int run = 0;
    int record_bytes = 0;
    int operands = 0;
    int tile_rows = 0;    // How many rows' sums fit the registers.
    bool unpack = false;  // Whether many rows repay making the operands once, in memory.
  };
  using Operands = llvm::function_ref<Val(int vector, int operand)>;

  // With `f32`, the weights are decoded and the input is not rounded.
  static std::unique_ptr<Dot> For(const Format& format, const Target& target, bool f32 = false);
  virtual ~Dot() = default;

  const Shape& shape() const { return shape_; }
  int64_t RowBytes(int64_t width) const;

  // `values` is one run, as F32.
  virtual void Prepare(Val values, Val record) const = 0;
  // As I32.
  virtual Val Operand(BlockReader& reader, int first_weight, int operand) const = 0;
  // Adds one run to sums[row * vectors + vector].
  virtual void Accumulate(Operands operands, const Vals& records, Vals& sums) const = 0;

 protected:
  Shape shape_;
};

std::unique_ptr<Dot> IntegerDot(const Format& format, const Target& target);
std::unique_ptr<Dot> FloatDot(const Format& format, const Target& target, bool f32);

}  // namespace lathe::cpu
