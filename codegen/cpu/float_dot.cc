// Float weights: one multiply-add per value, or one bf16 instruction per pair.
#include "codegen/cpu/dot.h"
#include "codegen/math.h"

namespace lathe::cpu {
namespace {

class Floats : public Dot {
 public:
  Floats(const Format& format, const Target& target, bool f32)
      : pairs_(!f32 && format.planes[0].element == Element::kBf16 && target.Has("avx512bf16")) {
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
    for (int k = 0; k < shape_.operands; ++k) {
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

 private:
  bool pairs_;
};

}  // namespace

std::unique_ptr<Dot> FloatDot(const Format& format, const Target& target, bool f32) {
  return std::make_unique<Floats>(format, target, f32);
}

}  // namespace lathe::cpu
