// mma.sync on f16, with f32 sums, and mma.sp on int8.
#include <cstring>
#include <numeric>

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

// 16 x 8 x 64, where A keeps two of each four values. Four lanes share a row of A, that row plus 8
// and a column of B.
template <bool kOrdered>
void MultiplySparse(const Instruction& in, Warp& warp) {
  constexpr int kA = 4, kB = 8, kC = 12, kMasks = 16;
  const auto operand = [&](int i) -> Row& { return warp.rows[in.rows[i]]; };
  int16_t a[16][64] = {}, b[8][64];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const auto kept = std::bit_cast<std::array<int8_t, 4>>(operand(kA + i)[lane]);
      const int giver = lane / 4 * 4 + i;  // Of the masks of this row and half.
      for (const int four : {0, 1}) {
        const int chunk = lane % 4 * 2 + four;
        const uint32_t mask = operand(kMasks)[giver] >> 4 * chunk;
        const int first = mask & 3, second = mask >> 2 & 3;
        if (first == second || (kOrdered && first > second)) {
          warp.Fail(in, giver, kIllegalInstruction, "mma.sp with invalid metadata");
        }
        int16_t* values = &a[lane / 4 + i % 2 * 8][i / 2 * 32 + 4 * chunk];
        std::copy_n(&kept[2 * four], 1, values + first);
        std::copy_n(&kept[2 * four + 1], 1, values + second);
      }
      std::ranges::copy(std::bit_cast<std::array<int8_t, 4>>(operand(kB + i)[lane]),
                        &b[lane / 4][16 * i + lane % 4 * 4]);
    }
  }
  Row result[4];
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int16_t* row = a[lane / 4 + i / 2 * 8];
      result[i][lane] =
          operand(kC + i)[lane] + std::inner_product(row, row + 64, b[lane % 4 * 2 + i % 2], 0);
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
  const char* sparse = "{W,W,W,W},{w,w,w,w},{w,w,w,w},{w,w,w,w},w,0";
  Add(forms, "mma.sp.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32",
      {MultiplySparse<false>, sparse, {80, 71}, Flow::kWholeWarp});
  Add(forms, "mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32",
      {MultiplySparse<true>, sparse, {80, 85}, Flow::kWholeWarp});
}

}  // namespace lathe::ptx
