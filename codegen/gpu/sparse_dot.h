// Sparse weights times int8 inputs on CUDA's sparse tensor cores. A warp multiplies one block of 16
// or 32 columns by the records of eight rows. The weights never pass through shared memory.
#pragma once

#include <array>
#include <optional>

#include "codegen/gpu/group_reader.h"
#include "runtime/devices/gpu_target.h"

namespace lathe::gpu {

class SparseDot {
 public:
  static constexpr int kThreads = 32;
  static constexpr int kRows = 8;
  static constexpr int kDepth = 64;
  // The codes of kDepth values, and their scale. Rows this far apart meet no bank conflict.
  static constexpr int kRecordBytes = kDepth + 16;

  // Why the matmul's weights, of which some are sparse, cannot take this path, or nothing.
  static std::string Obstacle(kernel::FusedMatmulOp matmul, const GpuTarget& target);
  static bool Serves(kernel::FusedMatmulOp matmul, const GpuTarget& target);
  // Whether the format's codes are made of two digits, which can have a pass each.
  static bool HasTwoPasses(const Format& format) { return DigitsOf(format).has_value(); }

  // Of kDepth codes and their scale, as I32.
  static Val Record(Val codes, Val scale);

  // Of the warp's `columns`, each thread takes lanes() neighbours.
  SparseDot(const Format& format, int columns, bool two_pass);

  int lanes() const { return lanes_; }
  Val FirstColumn() const { return Thread() % kThreads / 4 * lanes_; }
  // Of the eight rows: that of which the thread loads some codes, and the two whose products it
  // gets.
  static Val InputRow() { return Thread() % kThreads / 8 + Thread() / 4 % 2 * 4; }
  static Val OutputRow(int i) { return Thread() % 4 + 4 * i; }
  // In a record, for I32[4].
  static Val CodesOffset() { return Thread() % 4 * 16; }
  static constexpr int kScaleOffset = kDepth;

  Vals Operands(const Packed& weight, Val first_column, Val block) const;
  // Valid ones for columns that no weight has.
  Vals NoOperands() const;
  // For each of the thread's rows, as F32: exact integers, times the weights' scales. The whole
  // warp must come here together.
  std::array<Val, 2> Products(const Vals& operands, Val codes) const;

 private:
  // code = high * radix + low
  struct Digits {
    Expression high;
    int radix;
    Expression low;
  };
  static std::optional<Digits> DigitsOf(const Format& format);

  const Format& format_;
  int lanes_;
  std::vector<Expression> passes_;
  int radix_ = 1;
};

}  // namespace lathe::gpu
