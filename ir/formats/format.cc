#include "ir/formats/format.h"

#include <bit>
#include <cmath>
#include <utility>

namespace lathe {
namespace {

float HalfToFloat(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float ReadElement(const Plane& plane, const std::byte* block, int j) {
  uint32_t bits = 0;
  for (int bit = 0; bit < plane.bits; ++bit) {
    const int position = plane.Position(j, bit);
    bits |= (std::to_integer<uint32_t>(block[position / 8]) >> position % 8 & 1) << bit;
  }
  const int unused = 32 - plane.bits;
  switch (plane.element) {
    case Element::kUnsigned:
      return static_cast<float>(bits);
    case Element::kSigned:
      return static_cast<float>(static_cast<int32_t>(bits << unused) >> unused);
    case Element::kF16:
      return HalfToFloat(bits);
    case Element::kBf16:
    case Element::kF32:
      break;
  }
  return std::bit_cast<float>(bits << unused);
}

float Evaluate(const Format& format, const Expression& e, const std::byte* block, int i) {
  if (e.kind() == Expression::Kind::kConstant) return static_cast<float>(e.low());
  if (e.kind() == Expression::Kind::kPlane) {
    return ReadElement(format.planes[e.plane()], block, i / e.period());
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
  const int64_t count = plane.integer() ? int64_t{1} << plane.bits : 1;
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
