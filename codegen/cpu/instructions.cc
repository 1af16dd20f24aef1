#include "codegen/cpu/instructions.h"

#include "codegen/emitter.h"

namespace lathe::cpu {
namespace {

bool Has(std::string_view feature) { return Emitter::Current().instructions().Has(feature); }

// The even and the odd bytes, each widened to I16.
std::pair<Val, Val> SplitUnsigned(Val bytes) {
  const Val words = Bitcast(bytes, I16);
  return {words & 255, words >> 8};
}

std::pair<Val, Val> SplitSigned(Val bytes) {
  const Val words = Bitcast(bytes, I16);
  return {ShiftRightSigned(words << 8, 8), ShiftRightSigned(words, 8)};
}

Val DotQuads(Val sums, std::pair<Val, Val> a, std::pair<Val, Val> b) {
  const Val even = DotWordPairs(a.first, b.first);
  return sums + even + DotWordPairs(a.second, b.second);
}

}  // namespace

Val DotBytes(Val sums, Val unsigned_bytes, Val signed_bytes) {
  if (Has("avx512vnni") || Has("avxvnni")) {
    return Intrinsic("llvm.x86.avx512.vpdpbusd." + std::to_string(32 * sums.lanes()), sums.type(),
                     {sums, unsigned_bytes, signed_bytes});
  }
  const auto halves = SplitUnsigned(unsigned_bytes);
  return DotQuads(sums, halves, SplitSigned(signed_bytes));
}

Val DotSignedBytes(Val sums, Val a, Val b) {
  if (Has("dotprod")) return Intrinsic("llvm.aarch64.neon.sdot", I32[4], {sums, a, b});
  const auto halves = SplitSigned(a);
  return DotQuads(sums, halves, SplitSigned(b));
}

Val BroadcastWord(Val words, int index, int lanes) {
  if (!Has("neon")) return Load(I32, words + 4 * index).As(I32[lanes]);
  return Permute(Load(I32[4], words + index / 4 * 16), lanes, [&](int) { return index % 4; });
}

Val DotBytePairs(Val unsigned_bytes, Val signed_bytes) {
  if (Has("avx2")) {
    return Intrinsic("llvm.x86.avx2.pmadd.ub.sw", I16[16], {unsigned_bytes, signed_bytes});
  }
  const auto [a_even, a_odd] = SplitUnsigned(unsigned_bytes);
  const auto [b_even, b_odd] = SplitSigned(signed_bytes);
  const Val even = a_even * b_even;
  return even + a_odd * b_odd;
}

Val DotWordPairs(Val a, Val b) {
  if (Has("avx2")) return Intrinsic("llvm.x86.avx2.pmadd.wd", I32[8], {a, b});
  const Val wide = Convert(a, I32);
  const Val products = wide * Convert(b, I32);
  const Val even = Permute(products, a.lanes() / 2, [](int i) { return 2 * i; });
  return even + Permute(products, a.lanes() / 2, [](int i) { return 2 * i + 1; });
}

Val ApplySign(Val bytes, Val signs) {
  if (Has("avx2")) return Intrinsic("llvm.x86.avx2.psign.b", I8[32], {bytes, signs});
  const Val positive = Select(signs > 0, bytes, 0);
  return Select(signs < 0, 0 - bytes, positive);
}

Val DotBfloatPairs(Val sums, Val a, Val b) {
  if (Has("avx512bf16")) {
    return Intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", F32[16],
                     {sums, Bitcast(a, Bf16), Bitcast(b, Bf16)});
  }
  const auto upper = [](Val pair) { return Bitcast(pair & 0xFFFF0000, F32); };
  const auto lower = [](Val pair) { return Bitcast(pair << 16, F32); };
  return Fma(lower(a), lower(b), Fma(upper(a), upper(b), sums));
}

}  // namespace lathe::cpu
