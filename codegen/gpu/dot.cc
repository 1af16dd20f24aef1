// A record of bytes is eight words of int8 codes, their scale, and the sums of its two halves and
// of the whole. The operands are eight words of codes, and each run's scale and offset. Codes go
// without their zero point, so most need no more than a shift and a mask. The integer sum then
// starts from the zero point's share, unless there are offsets to take it in.
#include "codegen/gpu/dot.h"

#include "codegen/gpu/sparse_dot.h"
#include "codegen/math.h"

namespace lathe::gpu {
namespace {

constexpr int kCodeWords = Dot::kRecordValues / 4;

// What the operands lack of the codes: all of the zero point that leaves them within int8.
int Bias(const Format& format) {
  return format.code.high() - format.code.low() > 127 ? 0 : static_cast<int>(format.code.low());
}

}  // namespace

Dot::Dot(llvm::StringRef arithmetic, std::span<const Format* const> formats)
    : kind_(arithmetic == "int8"  ? Kind::kBytes
            : arithmetic == "f16" ? Kind::kHalves
                                  : Kind::kFloats) {
  for (const Format* format : formats) {
    if (format->scale.period() % 32 != 0 || format->offset.period() % 32 != 0) runs_ = 2;
    offsets_ |= !format->offset.IsConstant(0) || Bias(*format) != Bias(*formats[0]);
    bias_ = offsets_ ? 0 : Bias(*format);
  }
}

Dot Dot::Sparse() {
  Dot dot("int8");
  dot.kind_ = Kind::kSparse;
  return dot;
}

int Dot::step() const { return floats() ? 8 : sparse() ? SparseDot::kDepth : kRecordValues; }

int Dot::RecordWords(int values) const {
  if (sparse()) return values / SparseDot::kDepth * (SparseDot::kRecordBytes / 4);
  if (kind_ == Kind::kBytes) return values / kRecordValues * (kCodeWords + 4);
  return halves() ? values / 2 : values;
}

int Dot::OperandWords(int values) const {
  if (kind_ != Kind::kBytes) return RecordWords(values);
  return values / kRecordValues * (kCodeWords + runs_ * (offsets_ ? 2 : 1));
}

Val Dot::Record(Val values) const {
  if (halves() || floats()) return halves() ? PackHalves(values) : Bitcast(values, I32);
  const Val largest = LargestMagnitude(values);
  const Val codes = InputCodes(values, largest);
  if (sparse()) return SparseDot::Record(codes, largest / kLargestInput);
  const Val by_half = Permute(codes, kRecordValues, [](int i) { return i % 2 * 16 + i / 2; });
  const Val sums = Fold(by_half, Sum, 2);
  return Concatenate(Vals{Bitcast(Convert(codes, I8), I32), Bitcast(largest / kLargestInput, I32),
                          sums, Fold(sums, Sum)});
}

Vals Dot::Operands(GroupReader& reader) const {
  const Format& format = reader.format();
  Vals words;
  if (kind_ == Kind::kBytes) {
    for (int i = 0; i < kRecordValues; i += 4) {
      words.push_back(Bitcast(reader.Codes(format.code - Bias(format), i), I32));
    }
    for (int i = 0; i < kRecordValues; i += kRecordValues / runs_) {
      words.push_back(Bitcast(reader.Floats(format.scale, i), I32));
      const Expression offset = format.offset + format.scale * Bias(format);
      if (offsets_) words.push_back(Bitcast(reader.Floats(offset, i), I32));
    }
    return words;
  }
  const Vals weights = reader.Weights();
  for (size_t i = 0; i < weights.size(); i += halves() ? 2 : 1) {
    if (floats()) {
      words.push_back(Bitcast(weights[i], I32));
      continue;
    }
    // What a format can express in f16 needs no guard, and guards would double the cost of this.
    const Val pair = Concatenate(std::span(weights).subspan(i, 2));
    const bool wide = llvm::any_of(format.planes, [](const Plane& plane) {
      return llvm::is_contained({Element::kBf16, Element::kF32, Element::kE8M0}, plane.element);
    });
    words.push_back(wide ? Bitcast(FloatToHalf(pair), I32) : PackHalves(pair));
  }
  return words;
}

Val Dot::Accumulate(Val sums, const Vals& operands, Val record) const {
  const auto operand = [&](size_t i) { return Bitcast(operands[i], F32); };
  const auto input = [&](int i) { return Bitcast(Lane(record, i), F32); };
  if (floats()) {
    for (int i = 0; i < record.lanes(); ++i) sums = Fma(operand(i), input(i), sums);
    return sums;
  }
  for (int run = 0; run < runs_; ++run) {
    const Val total = Lane(record, kCodeWords + (runs_ == 1 ? 3 : 1 + run));
    Val dots = (total * bias_).As(I32[sums.lanes()]);
    for (int i = run * kCodeWords / runs_; i < (run + 1) * kCodeWords / runs_; ++i) {
      dots = DotBytes(dots, operands[i], Lane(record, i));
    }
    const int scale = kCodeWords + run * (offsets_ ? 2 : 1);
    const Val product =
        offsets_ ? Fma(Convert(dots, F32), operand(scale), operand(scale + 1) * Convert(total, F32))
                 : Convert(dots, F32) * operand(scale);
    sums = Fma(product, input(kCodeWords), sums);
  }
  return sums;
}

Val PackHalves(Val floats) { return Bitcast(Convert(floats, F16), I32); }

}  // namespace lathe::gpu
