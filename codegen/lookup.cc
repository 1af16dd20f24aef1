#include "codegen/lookup.h"

#include <bit>

#include "codegen/emitter.h"

namespace lathe::emit {
namespace {

bool Has(std::string_view feature) { return Emitter::Current().instructions().Has(feature); }

// The address of `words` constant words, with value(i) in their i-th field of `bits` bits.
Val Table(int64_t words, int bits, llvm::function_ref<uint32_t(int)> value) {
  std::vector<uint32_t> table(words);
  for (int i = 0; i < words * 32 / bits; ++i) {
    table[i * bits / 32] |= (value(i) & ~0U >> (32 - bits)) << i * bits % 32;
  }
  return Emitter::Current().Table(llvm::map_to_vector(table, std::bit_cast<float, uint32_t>));
}

Val ConstantBytes(int count, llvm::function_ref<uint32_t(int)> value) {
  return Load(I8[count], Table(count / 4, 8, value));
}

// AVX2 has a gather, but plain loads with their indices in memory beat it: on Zen 3, 7 cycles
// against 11.
bool ThroughStack(int lanes) { return lanes == 8 && Has("avx2"); }

Val GatherWords(Val table, Val indices) {
  const int lanes = indices.lanes();
  if (lanes == 16 && Has("avx512f")) {
    const Val zero = Val(0).As(I32[lanes]);
    return Intrinsic("llvm.x86.avx512.mask.gather.dpi.512", I32[16],
                     {zero, table, indices, Equal(zero, 0), Val(4).As(I32)});
  }
  Vals words;
  for (int i = 0; i < lanes; ++i) words.push_back(Load(I32, table + Lane(indices, i) * 4));
  return Concatenate(words);
}

Val EvenAndOddBytes(Val even, Val odd) { return (even & 0x00FF00FF) | (odd & 0xFF00FF00); }

// vpermi2b picks among 128 bytes, and each further bit of the index between two such results.
Val PermuteBytes(Val table, int entries, Val low, std::optional<Val> high) {
  const Val bytes = Bitcast(low, I8);
  if (entries == 128) {
    return Intrinsic("llvm.x86.avx512.vpermi2var.qi.512", I8[64],
                     {Load(I8[64], table), bytes, Load(I8[64], table + 64)});
  }
  const int half = entries / 2;
  const Val first = PermuteBytes(table, half, low, high);
  const Val second = PermuteBytes(table + half, half, low, high);
  return Select(half == 128 ? bytes >= 0 : Equal(Bitcast(*high, I8) & half / 256, 0), first,
                second);
}

}  // namespace

Val LookUpBytes(const std::vector<int>& table, Val indices) {
  const auto entry = [&](int i) { return i % 16 < std::ssize(table) ? table[i % 16] : 0; };
  const int bytes = 4 * indices.lanes();
  const char* shuffle = bytes == 64 && Has("avx512bw") ? "llvm.x86.avx512.pshuf.b.512"
                        : bytes == 32 && Has("avx2")   ? "llvm.x86.avx2.pshuf.b"
                        : bytes == 16 && Has("neon")   ? "llvm.aarch64.neon.tbl1"
                                                       : nullptr;
  if (shuffle != nullptr) {
    return Bitcast(
        Intrinsic(shuffle, I8[bytes], {ConstantBytes(bytes, entry), Bitcast(indices, I8)}), I32);
  }
  // Each bit of the indices, as a mask of whole bytes, halves the candidates.
  Vals left;
  for (const int value : table) left.push_back(Val((value & 255) * 0x01010101U).As(indices.type()));
  for (int bit = 0; left.size() > 1; ++bit) {
    const Val ones = (indices >> bit) & 0x01010101;
    const Val mask = (ones << 8) - ones;
    for (size_t i = 0; i < left.size(); i += 2) {
      left[i / 2] = i + 1 == left.size() ? left[i] : left[i] ^ ((left[i] ^ left[i + 1]) & mask);
    }
    left.resize((left.size() + 1) / 2);
  }
  return left[0];
}

Val RepeatByte(Val words, int n) {
  if (!Has("avx2") && !Has("neon")) return ((words >> 8 * n) & 255) * 0x01010101;
  return Bitcast(
      Permute(Bitcast(words, I8), 4 * words.lanes(), [n](int i) { return i / 4 * 4 + n; }), I32);
}

bool StacksIndices(const Expression& e, int lanes) {
  using enum Expression::Kind;
  if (e.kind() == kLookup)
    return e.span() > 1 ? ThroughStack(lanes) : StacksIndices(e.index(), lanes);
  return (e.kind() == kAdd || e.kind() == kMultiply) &&
         (StacksIndices(e.left(), lanes) || StacksIndices(e.right(), lanes));
}

Entries::Entries(const Expression& codebook, Val low, std::optional<Val> high)
    : span_(codebook.span()), lanes_(low.lanes()) {
  const std::vector<int>& values = codebook.table();
  const int entries = static_cast<int>(values.size()) / span_;
  for (const int value : values) used_bits_ |= value;
  const int zeros = std::countr_zero(used_bits_ | 16U);
  const int bits = 16 / span_;
  if (lanes_ == 16 && Has("avx512vbmi") && used_bits_ >> zeros < 1 << bits && entries >= 128) {
    const int half = span_ / 2;
    for (const int first : {0, half}) {
      const Val table = Table(entries / 4, bits, [&](int i) {
        return values[i / half * span_ + first + i % half] >> zeros;
      });
      halves_.push_back(Bitcast(PermuteBytes(table, entries, low, high), I32));
    }
    return;
  }
  table_ = Table(entries, 4, [&](int i) {
    const int place = i % 2 * 4 + i % 8 / 2;
    return place < span_ ? values[i / 8 * span_ + place] : 0;
  });
  Emitter& emitter = Emitter::Current();
  if (!ThroughStack(lanes_)) {
    for (int n = 0; n < 4; ++n) {
      const Val index = (low >> 8 * n) & 255;
      words_[n] = GatherWords(table_, high ? index | ((*high >> 8 * n) & 255) << 8 : index);
    }
  } else if (high) {
    on_stack_ = {emitter.OnStack(EvenAndOddBytes(low, *high << 8)),
                 emitter.OnStack(EvenAndOddBytes(low >> 8, *high))};
  } else {
    on_stack_ = {emitter.OnStack(low)};
  }
}

Val Entries::Word(int n) {
  if (words_[n]) return *words_[n];
  const bool wide = on_stack_.size() == 2;
  const Val first = wide ? on_stack_[n % 2] + n / 2 * 2 : on_stack_[0] + n;
  Vals words;
  for (int lane = 0; lane < lanes_; ++lane) {
    const Val index = ZeroExtend(Load(wide ? I16 : I8, first + 4 * lane), I64);
    words.push_back(Load(I32, table_ + index * 4));
  }
  return words_[n].emplace(Concatenate(words));
}

Val Entries::Quad(int first) {
  const int n = first / span_;
  const int mask = used_bits_ * 0x01010101;
  if (halves_.empty()) return span_ == 4 ? Word(n) : (Word(n) >> first % 8) & mask;

  // The quad lies in one byte if its entry has two quads. Else two bytes have to come together.
  const Val source = span_ == 8   ? halves_[first % 8 / 4]
                     : n % 2 == 0 ? EvenAndOddBytes(halves_[0], halves_[1] << 8)
                                  : EvenAndOddBytes(halves_[0] >> 8, halves_[1]);
  const int start = (span_ == 8 ? 8 * n : 16 * (n / 2)) - std::countr_zero(used_bits_ | 16U);
  const Val shifts =
      ConstantBytes(64, [&](int i) { return i / 4 % 2 * 32 + start + i % 4 * 16 / span_; });
  return Bitcast(
             Intrinsic("llvm.x86.avx512.pmultishift.qb.512", I8[64], {shifts, Bitcast(source, I8)}),
             I32) &
         mask;
}

}  // namespace lathe::emit
