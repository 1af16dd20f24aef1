// mma.sync on f16, with f32 sums.
#include <cstring>

#include "tests/ptx_interpreter/forms.h"
#include "tests/ptx_interpreter/warp.h"

namespace lathe::ptx {
namespace {

using Block = std::array<std::array<float, 8>, 8>;

// Over the lanes, a register of A is an 8 x 8 block by rows, and one of B is a block by columns.
Block Widen(const Row& row) {
  _Float16 halves[64];
  float floats[64];
  std::memcpy(halves, row.data(), sizeof halves);
  std::copy_n(halves, 64, floats);
  return std::bit_cast<Block>(floats);
}

// 16 x 8 x (8 * kDepth). It sums from the last product to the first and then adds C, which no
// scalar loop does, so a test that expects the same bits from both fails here as it may on a GPU.
template <int kDepth>
void Multiply(const Instruction& in, Warp& warp) {
  using Sums [[clang::ext_vector_type(8)]] = float;
  constexpr int kA = 4, kB = kA + 2 * kDepth, kC = kB + kDepth;
  const auto operand = [&](int i) -> Row& { return warp.rows[in.rows[i]]; };
  Sums sums[2][8] = {};
  for (int step = kDepth - 1; step >= 0; --step) {
    const Block a[] = {Widen(operand(kA + 2 * step)), Widen(operand(kA + 2 * step + 1))};
    const Block b = Widen(operand(kB + step));
    for (int k = 7; k >= 0; --k) {
      Sums b_row = {};
      for (int n = 0; n < 8; ++n) b_row[n] = b[n][k];
      for (int m = 0; m < 16; ++m) sums[m / 8][m % 8] += a[m / 8][m % 8][k] * b_row;
    }
  }
  // A lane holds two neighbours from each half of C's rows.
  Row result[4];
  for (int half = 0; half < 2; ++half) {
    const auto flat = std::bit_cast<std::array<float, 64>>(sums[half]);
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 2; ++i) {
        const float c = Get<float>(&operand(kC + 2 * half + i), lane);
        Put(&result[2 * half + i], lane, flat[2 * lane + i] + c);
      }
    }
  }
  for (int i = 0; i < 4; ++i) operand(i) = result[i];
}

}  // namespace

void AddMatrixProducts(Forms& forms) {
  Add(forms, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32",
      {Multiply<1>, "{W,W,W,W},{w,w},{w},{w,w,w,w}", {75, 65}, Flow::kWholeWarp});
  Add(forms, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
      {Multiply<2>, "{W,W,W,W},{w,w,w,w},{w,w},{w,w,w,w}", {80, 70}, Flow::kWholeWarp});
}

}  // namespace lathe::ptx
