// The int8 instruction keeps any two of each four values, where a format keeps two of four pairs.
// So each eight values are taken in the order 0 2 4 6 1 3 5 7: both fours then have the pairs'
// mask. The instruction's rows are the weight's, dealt out so that a thread's are neighbours.
#include "codegen/gpu/sparse_dot.h"

#include "codegen/outputs.h"
#include "support/status.h"

namespace lathe::gpu {
namespace {

using Kind = Expression::Kind;

// Sums start from the bits of this float, and so end as those of itself plus the sum. Converting
// them would take longer than the products.
constexpr double kOrigin = 0x1.8p23;
constexpr int kOriginBits = 0x4B400000;

enum Operand : uint8_t { kMasks, kScales, kCodes };  // Codes for each pass and half of the block.

}  // namespace

std::string SparseDot::Obstacle(kernel::FusedMatmulOp matmul, const GpuTarget& target) {
  if (!target.has_sparse_matrix()) return Cat(target.Name(), " has no sparse tensor cores");
  const Format& format = WeightTypeOf(matmul, 0).format();
  for (size_t n = 1; n < matmul.getWeights().size(); ++n) {
    if (&WeightTypeOf(matmul, n).format() != &format) return "their launch has several formats";
  }
  // The product of kOrigin and an f16 is exact.
  const bool scaled = format.scale.kind() == Kind::kPlane &&
                      format.planes[format.scale.plane()].element == Element::kF16;
  if (format.block_values == kDepth && format.scale.period() == kDepth && scaled &&
      format.offset.IsConstant(0)) {
    return "";
  }
  return Cat("sparse tensor cores need blocks of ", kDepth, " with one f16 scale and no offset");
}

bool SparseDot::Serves(kernel::FusedMatmulOp matmul, const GpuTarget& target) {
  return WeightTypeOf(matmul, 0).format().sparse() && Obstacle(matmul, target).empty();
}

// It looks for high * radix + low + zero, where the high digit can take in the zero point.
std::optional<SparseDot::Digits> SparseDot::DigitsOf(const Format& format) {
  const Expression& code = format.code.kept();
  if (code.kind() != Kind::kAdd || code.right().kind() != Kind::kConstant) return std::nullopt;
  const Expression& sum = code.left();
  if (sum.kind() != Kind::kAdd || sum.left().kind() != Kind::kMultiply) return std::nullopt;
  const Expression& factor = sum.left().right();
  const int zero = static_cast<int>(code.right().low());
  const int radix = static_cast<int>(factor.low());
  if (factor.kind() != Kind::kConstant || zero % radix != 0) return std::nullopt;
  return Digits{sum.left().left() + zero / radix, radix, sum.right()};
}

// A thread's 16 bytes are four runs of four, which lie 16 apart in the instruction's order.
Val SparseDot::Record(Val codes, Val scale) {
  const Val ordered = Permute(codes, kDepth, [](int byte) {
    const int k = byte % 16 / 4 * 16 + byte / 16 * 4 + byte % 4;
    return k / 8 * 8 + k % 4 * 2 + k % 8 / 4;
  });
  return Concatenate(Vals{Bitcast(Convert(ordered, I8), I32), Bitcast(scale, I32).As(I32[4])});
}

SparseDot::SparseDot(const Format& format, int columns, bool two_pass)
    : format_(format), lanes_(columns / 8), passes_{format.code.kept()} {
  if (!two_pass) return;
  const Digits digits = *DigitsOf(format);
  passes_ = {digits.high, digits.low};
  radix_ = digits.radix;
}

// Four threads share columns. Each has the codes of eight weights in either half of the block, and
// the masks of one half for one column of each two.
Vals SparseDot::Operands(const Packed& weight, Val first_column, Val block) const {
  const Val member = Thread() % 4;
  Vals masks;
  for (int i = 0; i < lanes_; i += 2) {
    GroupReader reader(weight, first_column + i + member % 2, {block, member / 2, kDepth / 2}, 1);
    masks.push_back(reader.Masks(format_.code, 0) * 0x11);
  }
  std::array halves = {GroupReader(weight, first_column, {block, member, 8}, lanes_),
                       GroupReader(weight, first_column, {block, member + 4, 8}, lanes_)};
  Vals operands = {Concatenate(masks), halves[0].Floats(format_.scale, 0)};
  for (const Expression& pass : passes_) {
    for (GroupReader& half : halves) {
      const Val pairs = Bitcast(half.Codes(pass, 0), I32);
      operands.push_back((pairs & 0xFF0000FF) | (pairs >> 8 & 0xFF00) | (pairs << 8 & 0xFF0000));
    }
  }
  return operands;
}

Vals SparseDot::NoOperands() const {
  Vals operands(kCodes + 2 * passes_.size(), Val(0).As(I32[lanes_]));
  operands[kMasks] = Val(KeptPairs{0, 1}.mask() * 0x11111111).As(I32[lanes_ / 2]);
  operands[kScales] = Val(0).As(F32[lanes_]);
  return operands;
}

std::array<Val, 2> SparseDot::Products(const Vals& operands, Val codes) const {
  std::array<Vals, 2> rows;
  for (int i = 0; i < lanes_; i += 2) {
    Val sums = Val(0).As(I32[4]);
    for (size_t pass = 0; pass < passes_.size(); ++pass) {
      Vals kept;
      for (const Val half : std::span(operands).subspan(kCodes + 2 * pass, 2)) {
        kept.insert(kept.end(), {Lane(half, i), Lane(half, i + 1)});
      }
      if (pass + 1 == passes_.size()) sums = sums * radix_ + kOriginBits;
      sums = MultiplySparse(Concatenate(kept), Lane(operands[kMasks], i / 2), codes, sums);
    }
    for (int j = 0; j < 4; ++j) rows[j % 2].push_back(Lane(sums, j));
  }
  const auto scaled = [&](const Vals& row) {
    return Fma(Bitcast(Concatenate(row), F32), operands[kScales], operands[kScales] * -kOrigin);
  };
  return {scaled(rows[0]), scaled(rows[1])};
}

}  // namespace lathe::gpu
