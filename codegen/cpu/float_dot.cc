// Float weights: one multiply-add per value, or one bf16 instruction per pair.
#include <numeric>

#include "codegen/cpu/dot.h"
#include "codegen/math.h"

namespace lathe::cpu {
namespace {

class Floats : public Dot {
 public:
  Floats(const Format& format, const Target& target, bool f32)
      : pairs_(!f32 && format.planes[0].element == Element::kBf16 && target.dots_bfloat_pairs()) {
    const int operands = pairs_ ? 8 : 16;
    shape_ = {.arithmetic = pairs_ ? "bf16" : "f32",
              .run = 16,
              .record_bytes = 4 * operands,
              .operands = operands,
              .tile_rows = target.registers * 3 / 8,
              .unpack = format.quantized()};
  }

  void Prepare(Val values, Val record) const override {
    Store(record, pairs_ ? FloatToBfloat(values) : values);
  }

  Val Operand(BlockReader& reader, int first_weight, int operand) const override {
    if (pairs_) return reader.Elements(0, first_weight + 2 * operand, 2, 16);
    return Bitcast(reader.Decoded(first_weight + operand), I32);
  }

  void Accumulate(Operands operands, const Vals& records, Vals& sums) const override {
    const int vectors = static_cast<int>(sums.size() / records.size());
    const int lanes = sums[0].lanes();
    for (int k = 0; k < shape_.record_bytes / 4; ++k) {
      Vals weights;
      for (int v = 0; v < vectors; ++v) weights.push_back(operands(v, k));
      for (const auto& [row, record] : llvm::enumerate(records)) {
        const Val input = Load(I32, record + 4 * k).As(I32[lanes]);
        for (int v = 0; v < vectors; ++v) {
          Val& sum = sums[row * vectors + v];
          sum = Pin(pairs_ ? DotBfloatPairs(sum, weights[v], input)
                           : Fma(Bitcast(weights[v], F32), Bitcast(input, F32), sum));
        }
      }
    }
  }

 protected:
  bool pairs_;
};

// E4M3 codes with a scale. Moved into an f16's place, a code is a 256th of its value, subnormals
// included, so the instruction that widens halves decodes it.
class ScaledBytes final : public Floats {
 public:
  ScaledBytes(const Format& format, const Target& target, bool f32)
      : Floats(format, target, f32), plane_(format.code.plane()), scale_(format.scale * 256) {
    pairs_ = !f32 && target.dots_bfloat_pairs();
    shape_.unpack = true;
    if (!pairs_) return;
    // A run has sums of its own, which its last operand scales.
    const int run = std::gcd(64, std::gcd(format.block_values, format.scale.period()));
    shape_.arithmetic = "bf16";
    shape_.run = run;
    shape_.record_bytes = 2 * run;
    shape_.operands = run / 2 + 1;
    shape_.tile_rows /= 2;
  }

  // A pair is the even or the odd bytes of a word.
  void Prepare(Val values, Val record) const override {
    const auto paired = [](int i) { return i / 4 * 4 + i % 2 * 2 + i % 4 / 2; };
    Floats::Prepare(pairs_ ? Permute(values, shape_.run, paired) : values, record);
  }

  Val Operand(BlockReader& reader, int first_weight, int operand) const override {
    const Val scale = reader.Floats(scale_, first_weight);
    if (pairs_ && operand == shape_.run / 2) return Bitcast(scale, I32);
    const Val word = reader.Elements(plane_, first_weight + operand / (pairs_ ? 2 : 4) * 4, 4, 8);
    const Val two = Widen(operand % 2 == 0 ? Bitcast(word, I16) << 8 : Bitcast(word, I16));
    if (pairs_) {
      return Bitcast(Permute(Bitcast(two, I16), two.lanes(), [](int i) { return 2 * i + 1; }), I32);
    }
    const Val codes = Permute(two, word.lanes(), [&](int i) { return 2 * i + operand % 4 / 2; });
    return Bitcast(codes * scale, I32);
  }

  void Accumulate(Operands operands, const Vals& records, Vals& sums) const override {
    if (!pairs_) return Floats::Accumulate(operands, records, sums);
    const int vectors = static_cast<int>(sums.size() / records.size());
    Vals run(sums.size(), Val(0).As(sums[0].type()));
    Floats::Accumulate(operands, records, run);
    for (int i = 0; i < std::ssize(sums); ++i) {
      sums[i] = Fma(run[i], Bitcast(operands(i % vectors, shape_.run / 2), F32), sums[i]);
    }
  }

 private:
  // The upper byte of each I16. Only NaN's code carries into bit 14, which keeps it NaN.
  static Val Widen(Val bytes) {
    const Val half = ShiftRightSigned(bytes, 1) & ~0x407F;
    return HalfToFloat(half | ((half + 0x80) & 0x4000));
  }

  int plane_;
  Expression scale_;
};

}  // namespace

std::unique_ptr<Dot> FloatDot(const Format& format, const Target& target, bool f32) {
  if (!format.quantized() && format.block_values > 1) {
    return std::make_unique<ScaledBytes>(format, target, f32);
  }
  return std::make_unique<Floats>(format, target, f32);
}

}  // namespace lathe::cpu
