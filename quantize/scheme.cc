#include "quantize/scheme.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace lathe::quantize {
namespace {

using Kind = Expression::Kind;

// Adds the terms of a sum: constants, planes, and planes times a power of two.
bool AddTerms(const Expression& e, Whole& whole) {
  if (e.kind() == Kind::kAdd) return AddTerms(e.left(), whole) && AddTerms(e.right(), whole);
  if (e.kind() == Kind::kConstant) {
    whole.bias += static_cast<int>(e.low());
    return true;
  }
  const bool scaled = e.kind() == Kind::kMultiply && e.right().kind() == Kind::kConstant;
  const Expression& bare = scaled ? e.left() : e;
  const auto weight = static_cast<uint32_t>(scaled ? e.right().low() : 1);
  whole.digits.push_back({bare.plane(), std::countr_zero(weight)});
  return bare.kind() == Kind::kPlane && std::has_single_bit(weight);
}

// Matches a sum whose planes are the binary digits of one number.
std::optional<Whole> AsWhole(const Format& format, const Expression& e) {
  Whole whole{.low = static_cast<float>(e.low()), .high = static_cast<float>(e.high())};
  if (!e.integer() || !AddTerms(e, whole)) return std::nullopt;
  std::ranges::sort(whole.digits, {}, &Whole::Digit::shift);
  int bits = 0;
  for (const auto [index, shift] : whole.digits) {
    const Plane& plane = format.planes[index];
    const bool top = index == whole.digits.back().plane;
    const bool binary =
        plane.element == Element::kUnsigned || (top && plane.element == Element::kSigned);
    if (!binary || shift != bits || plane.period != e.period()) return std::nullopt;
    bits += plane.bits;
  }
  return bits > 0 && bits <= 8 ? std::optional(whole) : std::nullopt;
}

// Matches d, -d, d * n and -d * n, for a plane d of f16 and a Whole n.
std::optional<Factor> AsFactor(const Format& format, const Expression& e) {
  if (e.kind() == Kind::kPlane && format.planes[e.plane()].element == Element::kF16) {
    return Factor{e.plane()};
  }
  if (e.kind() != Kind::kMultiply) return std::nullopt;
  std::optional<Factor> factor = AsFactor(format, e.left());
  if (!factor || factor->multiple) return std::nullopt;
  if (e.right().IsConstant(-1)) {
    factor->sign *= -1;
    return factor;
  }
  factor->multiple = AsWhole(format, e.right());
  return factor->multiple && e.left().period() == format.block_values ? factor : std::nullopt;
}

bool ReadCode(const Format& format, Scheme& scheme) {
  const Expression& code = format.sparse() ? format.code.kept() : format.code;
  if (format.sparse()) scheme.mask_plane = format.code.mask().plane();
  const bool table = code.kind() == Kind::kLookup && code.span() == 1 && !format.sparse();
  const std::optional<Whole> whole = AsWhole(format, table ? code.index() : code);
  if (!whole || code.period() != (format.sparse() ? 2 : 1)) return false;
  scheme.code = *whole;
  // Kernels that move a weight's sign to the activation cannot negate -128.
  scheme.code.low = static_cast<float>(std::max<int64_t>(code.low(), -127));
  scheme.code.high = static_cast<float>(code.high());
  if (table) scheme.table.assign(code.table().begin(), code.table().end());
  // Fewer bits than two leave nothing to search, and a scale alone must reach both signs.
  return whole->high - whole->low >= 3 && (scheme.offset || (code.low() < -1 && code.high() > 1)) &&
         std::ranges::adjacent_find(scheme.table, std::greater_equal()) == scheme.table.end();
}

}  // namespace

std::optional<Scheme> Scheme::Of(const Format& format) {
  const int group = format.scale.period();
  const std::optional<Factor> scale = AsFactor(format, format.scale);
  if (!scale || (group != 16 && group != 32 && group != 64)) return std::nullopt;
  Scheme scheme{&format, group, *scale};
  if (!format.offset.IsConstant(0)) {
    scheme.offset = AsFactor(format, format.offset);
    if (!scheme.offset || format.offset.period() != group || format.sparse() ||
        scheme.offset->multiple.has_value() != scheme.nested()) {
      return std::nullopt;
    }
  }
  if (!ReadCode(format, scheme)) return std::nullopt;
  // Any other plane, such as a sum of the codes, would be left unwritten.
  const auto planes = [](const Factor& f) {
    return 1 + (f.multiple ? f.multiple->digits.size() : 0);
  };
  const size_t written = planes(scheme.scale) + (scheme.offset ? planes(*scheme.offset) : 0) +
                         scheme.code.digits.size() + (format.sparse() ? 1 : 0);
  if (written != format.planes.size()) return std::nullopt;

  for (const Plane& plane : format.planes) {
    std::vector<int>& positions = scheme.positions.emplace_back();
    for (int j = 0; j < format.block_values / plane.period; ++j) {
      for (const Piece& piece : plane.pieces) positions.push_back(piece.at(j));
    }
    if (std::ranges::min(positions) < 0) return std::nullopt;  // A parity.
  }
  return scheme;
}

}  // namespace lathe::quantize
