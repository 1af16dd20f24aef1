#include "ir/formats/format.h"

#include <bit>
#include <cmath>
#include <utility>

#include "support/unaligned.h"

namespace lathe {
namespace {

float E4M3ToFloat(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 3 & 15);
  const auto fraction = static_cast<float>(bits & 7);
  return std::ldexp(exponent == 0 ? 2 * fraction : 8 + fraction, exponent - 10);
}

uint32_t ReadBit(const std::byte* block, int position) {
  if (position >= 0) return std::to_integer<uint32_t>(block[position / 8]) >> position % 8 & 1;
  uint32_t parity = 0;
  for (int i = 0; i < 7; ++i) parity ^= ReadBit(block, Parity(position) + i);
  return parity;
}

float ReadElement(const Plane& plane, const std::byte* block, int j) {
  uint32_t bits = 0;
  for (int bit = 0; bit < plane.bits; ++bit) bits |= ReadBit(block, plane.Position(j, bit)) << bit;
  const int unused = 32 - plane.bits;
  switch (plane.element) {
    case Element::kUnsigned:
      return static_cast<float>(bits);
    case Element::kSigned:
      return static_cast<float>(static_cast<int32_t>(bits << unused) >> unused);
    case Element::kTrit:
      return static_cast<float>(bits * plane.power(j) % 256 * 3 >> 8);
    case Element::kF16:
      return FromF16(bits);
    case Element::kE4M3:
      return (bits & 0x7F) == 0x7F ? NAN : bits < 0x80 ? E4M3ToFloat(bits) : -E4M3ToFloat(bits);
    case Element::kUnsignedE4M3:
      return bits == 0x7F ? 0 : E4M3ToFloat(bits);
    case Element::kE8M0:
      return std::ldexp(1.0F, static_cast<int>(bits) - 127);
    case Element::kBf16:
    case Element::kF32:
      break;
  }
  return std::bit_cast<float>(bits << unused);
}

float Evaluate(const Format& format, const Expression& e, const std::byte* block, int i) {
  if (e.kind() == Expression::Kind::kConstant) return e.value();
  if (e.kind() == Expression::Kind::kPlane) {
    return ReadElement(format.planes[e.plane()], block, i / e.period());
  }
  if (e.kind() == Expression::Kind::kLookup) {
    const auto entry = static_cast<int>(Evaluate(format, e.index(), block, i));
    return static_cast<float>(e.table()[entry * e.span() + i % e.span()]);
  }
  if (e.kind() == Expression::Kind::kMasked) {
    const auto [first, second] =
        KeptPairs::Of(static_cast<int>(Evaluate(format, e.mask(), block, i)));
    const int pair = i % 8 / 2;
    if (pair != first && pair != second) return 0;
    const int element = i / 8 * 4 + (pair == first ? 0 : 2) + i % 2;
    return Evaluate(format, e.kept(), block, element * e.kept().period());
  }
  const float a = Evaluate(format, e.left(), block, i);
  const float b = Evaluate(format, e.right(), block, i);
  return e.kind() == Expression::Kind::kAdd ? a + b : a * b;
}

}  // namespace

int Plane::Position(int j, int bit) const {
  auto piece = pieces.begin();
  for (; bit >= piece->bits; ++piece) bit -= piece->bits;
  return piece->at(j) + bit;
}

Expression Format::Add(std::string plane_name, Element element, int period,
                       std::vector<Piece> pieces) {
  Plane plane{std::move(plane_name), element, period, 0, std::move(pieces)};
  for (const Piece& piece : plane.pieces) plane.bits += piece.bits;
  const int64_t count = element == Element::kTrit ? 3
                        : plane.integer()         ? int64_t{1} << plane.bits
                                                  : 1;
  const int64_t low = element == Element::kSigned ? -count / 2 : 0;
  planes.push_back(std::move(plane));
  return Expression::OfPlane(static_cast<int>(planes.size()) - 1, period, planes.back().integer(),
                             low, low + count - 1);
}

Expression Format::Half(std::string plane_name, int byte) {
  return Add(std::move(plane_name), Element::kF16, block_values,
             {{16, [byte](int) { return Field(byte); }}});
}

std::vector<float> Format::Decode(std::span<const std::byte> blocks) const {
  std::vector<float> values;
  for (; std::ssize(blocks) >= block_bytes; blocks = blocks.subspan(block_bytes)) {
    for (int i = 0; i < block_values; ++i) {
      const float product =
          Evaluate(*this, scale, blocks.data(), i) * Evaluate(*this, code, blocks.data(), i);
      values.push_back(offset.IsConstant(0) ? product
                                            : product + Evaluate(*this, offset, blocks.data(), i));
    }
  }
  return values;
}

}  // namespace lathe
