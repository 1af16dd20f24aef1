// Quantized weights times int8 inputs. The range of a format's codes picks the instructions.
//
// A record is a run of input codes, their scale, and one more word for the weights' zero:
//  - Dot instructions want unsigned weights, so they get `code - low`. In a format with no offset,
//    the word is low * (the sum of the input codes), and the integer sum starts from it.
//  - A format with an offset pays one float multiply-add for it, which takes in `low` too. The word
//    is then the sum of the inputs.
#include <numeric>
#include <optional>

#include "codegen/cpu/dot.h"
#include "codegen/math.h"

namespace lathe::cpu {
namespace {

// How many vpmaddubsw results a 16-bit lane can add up, with weights of up to this magnitude.
int PairsThatFit(int64_t magnitude) {
  return static_cast<int>(32767 / (2 * kLargestInput * magnitude));
}

class Integers : public Dot {
 public:
  Integers(const Format& format, const Target& target) : format_(format) {
    const int run = std::gcd(32, std::gcd(format.scale.period(), format.offset.period()));
    const int64_t range = format.code.high() - format.code.low();
    const int64_t magnitude = std::max(-format.code.low(), format.code.high());
    quads_ = run / 4;
    has_offset_ = !format.offset.IsConstant(0);
    low_ = static_cast<int>(format.code.low());
    if (target.dots_signed_bytes()) {
      method_ = Method::kSignedQuads;
      if (range > 127) low_ = std::clamp<int>(0, format.code.high() - 127, low_ + 128);
    } else if (target.dots_bytes() || !target.dots_byte_pairs()) {
      method_ = Method::kQuads;
    } else if (PairsThatFit(range) == 0) {
      method_ = Method::kSignedPairs;
      low_ = 0;
    } else if (!has_offset_ && PairsThatFit(magnitude) >= quads_) {
      method_ = Method::kWrappingPairs;
      chain_ = quads_;
    } else {
      method_ = Method::kPairs;
      chain_ = static_cast<int>(std::bit_floor<unsigned>(std::min(PairsThatFit(range), quads_)));
    }
    shape_ = {.arithmetic = "int8",
              .run = run,
              .record_bytes = run + 8,
              .operands = quads_ + (has_offset_ ? 2 : 1),
              .tile_rows = target.registers == 32 ? 6 : 4,
              .unpack = range < 255};
  }

  void Prepare(Val values, Val record) const override {
    const Val largest = LargestMagnitude(values);
    const Val scale = largest / kLargestInput;
    const Val codes = InputCodes(values, largest);
    Store(record, Convert(codes, I8));
    Store(record + shape_.run, scale);
    const Val zero_word = record + (shape_.run + 4);
    if (has_offset_) {
      Store(zero_word, Convert(Fold(codes, Sum), F32) * scale);
    } else if (method_ == Method::kWrappingPairs) {
      const Val by_byte = Fold(codes, Sum, 4);
      const Val by_pair =
          Fold(Permute(by_byte, 4, [](int i) { return i % 2 * 2 + i / 2; }), Sum, 2);
      Store(zero_word, Convert(by_pair * low_, I16));
    } else if (low_ != 0) {
      Store(zero_word, Fold(codes, Sum) * low_);
    }
  }

  Val Operand(BlockReader& reader, int first_weight, int operand) const override {
    if (operand < quads_) {
      return Bitcast(reader.Codes(format_.code - low_, first_weight + 4 * operand), I32);
    }
    const Expression factor =
        operand == quads_ ? format_.scale : format_.offset + format_.scale * low_;
    return Bitcast(reader.Floats(factor, first_weight), I32);
  }

  void Accumulate(Operands operands, const Vals& records, Vals& sums) const override {
    const int vectors = static_cast<int>(sums.size() / records.size());
    const Partials dots = DotRun(operands, records, vectors, sums[0].lanes());
    Vals scales;
    Vals offsets;
    for (int v = 0; v < vectors; ++v) {
      scales.push_back(Bitcast(operands(v, quads_), F32));
      if (has_offset_) offsets.push_back(Bitcast(operands(v, quads_ + 1), F32));
    }
    for (const auto& [row, record] : llvm::enumerate(records)) {
      const Val input_scale = Load(F32, record + shape_.run);
      for (int v = 0; v < vectors; ++v) {
        Val& sum = sums[row * vectors + v];
        sum = Fma(Convert(*dots[row * vectors + v], F32), scales[v] * input_scale, sum);
        if (has_offset_) sum = Fma(offsets[v], Load(F32, record + (shape_.run + 4)), sum);
      }
    }
  }

 private:
  enum class Method : uint8_t {
    kQuads,        // Four products at a time, into 32 bits.
    kSignedQuads,  // Likewise, with operands that fit a signed byte.
    kPairs,        // Two at a time, added in 16 bits for as long as they fit.
    // Likewise, but the 16 bits start from the zero word. They may wrap around on the way, and only
    // the true sum, of the smaller signed codes, has to fit.
    kWrappingPairs,
    kSignedPairs,  // Even one pair of unsigned codes could overflow, so the inputs take their
                   // signs.
  };
  using Partials = std::vector<std::optional<Val>>;

  static void Add(std::optional<Val>& sum, Val term) { sum = sum ? Pin(*sum + term) : term; }

  // The exact integer dot product of one run, for each row and vector.
  Partials DotRun(Operands operands, const Vals& records, int vectors, int lanes) const {
    Partials wide(records.size() * vectors);
    Partials narrow(wide.size());
    for (int quad = 0; quad < quads_; ++quad) {
      Vals weights;
      for (int v = 0; v < vectors; ++v) weights.push_back(Bitcast(operands(v, quad), I8));
      for (const auto& [row, record] : llvm::enumerate(records)) {
        const Val input = Bitcast(BroadcastWord(record, quad, lanes), I8);
        const bool starts = quad == 0 && !has_offset_ && low_ != 0;
        const Val zero = (starts ? Load(I32, record + (shape_.run + 4)) : 0).As(I32[lanes]);
        for (int v = 0; v < vectors; ++v) {
          const size_t at = row * vectors + v;
          if (method_ == Method::kQuads || method_ == Method::kSignedQuads) {
            const auto dot = method_ == Method::kQuads ? DotBytes : DotSignedBytes;
            wide[at] = dot(wide[at].value_or(zero), weights[v], input);
            continue;
          }
          if (starts && method_ == Method::kWrappingPairs) narrow[at] = Bitcast(zero, I16);
          if (starts && method_ == Method::kPairs) wide[at] = zero;
          Add(narrow[at], DotPairs(weights[v], input));
          if ((quad + 1) % chain_ == 0) {
            Add(wide[at], DotWordPairs(*narrow[at], Val(1).As(I16[2 * lanes])));
            narrow[at].reset();
          }
        }
      }
    }
    return wide;
  }

  Val DotPairs(Val weights, Val input) const {
    if (method_ != Method::kSignedPairs) return DotBytePairs(weights, input);
    const Val magnitudes = ApplySign(weights, weights);
    return DotBytePairs(magnitudes, ApplySign(input, weights));
  }

  const Format& format_;
  Method method_;
  int quads_;
  int chain_ = 1;  // Quads per 16-bit sum.
  int low_;        // What the operands lack of the codes.
  bool has_offset_;
};

}  // namespace

std::unique_ptr<Dot> IntegerDot(const Format& format, const Target& target) {
  return std::make_unique<Integers>(format, target);
}

}  // namespace lathe::cpu
