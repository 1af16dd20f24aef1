#include "codegen/block_reader.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "codegen/math.h"

namespace lathe::emit {
namespace {

using Kind = Expression::Kind;

// Without subnormal floats on the way, which are slow on some CPUs and zero on some GPUs.
Val E4M3Magnitude(Val bits) {
  const Val if_normal = Bitcast(((bits & 0x7F) << 20) + (120 << 23), F32);
  return Min(Fma(if_normal, 2, -0x1p-6), if_normal);
}

// In each byte, the front digit in base 3 of the fraction byte * power / 256. Each half of a word
// has a power of its own.
Val Trits(Val bytes, Val low_power, Val high_power) {
  const auto front = [](Val fraction) { return Convert(ZeroExtend(fraction, I32) * 3 >> 16, I16); };
  const Val pairs = Bitcast(bytes, I16);
  const auto half = [](Val power) { return power.literal() ? power.As(I16) : Convert(power, I16); };
  const Val both = Concatenate(std::array{half(low_power), half(high_power)});
  const Val factor = Permute(both, pairs.lanes(), [](int i) { return i % 2; });
  const Val even = front(pairs * (factor << 8));
  return Bitcast(even | front((pairs & 0xFF00) * factor) << 8, I32);
}

Val ExtendSign(Val bits, const Plane& plane) {
  if (plane.element != Element::kSigned || plane.bits == bits.type().bits) return bits;
  const int sign = 1 << (plane.bits - 1);
  return (bits ^ sign) - sign;
}

}  // namespace

Val WordAddress(const Layout& layout, Layout::Word word, Val block, Val row) {
  return block + row * word.bytes + word.offset * std::max(layout.panel(), 1);
}

Val BlockReader::LoadWord(Layout::Word word) const {
  // GPUs load no less than 16 bits, so a lone byte comes with its neighbour in the panel.
  if (word.bytes * lanes_ == 1 && layout_->panel() > 1) {
    const Val pair = ZeroExtend(Load(I16, WordAddress(*layout_, word, block_, row_ & ~1)), I32);
    return pair >> Convert((row_ & 1) * 8, I32);
  }
  const Type type{Type::Kind::kInteger, 8 * word.bytes, lanes_};
  return ZeroExtend(Load(type, WordAddress(*layout_, word, block_, row_)), I32);
}

Val BlockReader::Gather(std::vector<BitMove> moves) {
  struct Term {
    Layout::Word word;
    uint32_t mask = 0;
  };
  std::map<std::pair<int, int>, Term> terms;  // By the word's offset and the distance.
  std::ranges::sort(moves, {}, &BitMove::from);
  Layout::Word word{0, 0};
  std::optional<Val> result;
  for (const BitMove move : moves) {
    if (move.from < 0) {
      std::vector<BitMove> seven;
      for (int i = 0; i < 7; ++i) seven.push_back({Parity(move.from) + i, i});
      const Val bits = Gather(std::move(seven));
      const Val parity = ((0x6996 >> ((bits ^ bits >> 4) & 15)) & 1) << move.to;
      result = result ? *result | parity : parity;
      continue;
    }
    if (move.from >= Field(word.offset + word.bytes)) word = layout_->WordAt(move.from);
    const int distance = move.to - (move.from - Field(word.offset));
    Term& term = terms.try_emplace({word.offset, distance}, Term{word}).first->second;
    term.mask |= 1U << move.to;
  }

  for (const auto& [key, term] : terms) {
    const auto [offset, distance] = key;
    if (!words_.contains(offset)) words_[offset] = LoadWord(term.word);
    const Val moved = distance < 0 ? words_[offset] >> -distance : words_[offset] << distance;
    result = result ? *result | (moved & term.mask) : moved & term.mask;
  }
  return *result;
}

Val BlockReader::Elements(int plane, int first_weight, int count, int stride) {
  const Plane& description = layout_->format().planes[plane];
  std::vector<BitMove> moves;
  for (int i = 0; i < count; ++i) {
    for (int bit = 0; bit < description.bits; ++bit) {
      const int element = (first_weight + i) / description.period;
      moves.push_back({layout_->Position(plane, element, bit), i * stride + bit});
    }
  }
  return Gather(std::move(moves));
}

Val BlockReader::Bytes(int plane, int first_weight, int low) {
  const Plane& description = layout_->format().planes[plane];
  std::vector<BitMove> moves;
  for (int i = 0; i < 4; ++i) {
    for (int bit = low; bit < std::min(low + 8, description.bits); ++bit) {
      moves.push_back({layout_->Position(plane, first_weight / description.period + i, bit),
                       8 * i + bit - low});
    }
  }
  return Gather(std::move(moves));
}

Val BlockReader::PlaneQuad(int plane, int first_weight) {
  const Plane& description = layout_->format().planes[plane];
  const int period = description.period;
  if (description.element == Element::kTrit) {
    return Trits(Bytes(plane, first_weight, 0), ByPlace(first_weight, description.power),
                 ByPlace(first_weight + 2, description.power));
  }
  Val bytes;
  if (period == 2) {
    bytes = Bytes(plane, first_weight, 0);
  } else if (description.by_entry()) {
    const int within = first_weight % (4 * period);
    bytes = RepeatByte(Bytes(plane, first_weight - within, 0), within / period);
  } else {
    bytes = period % 4 == 0 ? RepeatByte(Elements(plane, first_weight, 1, 0), 0)
                            : Elements(plane, first_weight, 4, 8);
  }
  return Bitcast(ExtendSign(Bitcast(bytes, I8), description), I32);
}

Val BlockReader::CodebookQuad(const Expression& e, int first_weight) {
  const int weights = 4 * e.span();
  const int own = first_weight - first_weight % weights;
  // A load that follows its store closely is slow, so the whole block's indices are stored at once.
  const int end = StacksIndices(e, lanes_) ? layout_->values() : own + weights;
  for (int first = own; first < end && !entries_.contains({e.table().data(), first});
       first += weights) {
    const Val low = Bytes(e.index().plane(), first, 0);
    const auto high =
        e.index().high() < 256 ? std::nullopt : std::optional(Bytes(e.index().plane(), first, 8));
    entries_.try_emplace({e.table().data(), first}, e, low, high);
  }
  return entries_.at({e.table().data(), own}).Quad(first_weight - own);
}

Val BlockReader::Masks(const Expression& e, int first_weight) {
  constexpr int kEach = 0x01010101;
  const Val masks = Bytes(e.mask().plane(), first_weight, 0);
  // The first pair may be 1 if the second is 2 or 3, and 2 if that is 3. A second of 0 becomes 1.
  const Val allowed = (masks ^ masks >> 1) & masks >> 3 & kEach;
  const Val kept = masks & (allowed | (allowed & masks >> 2) << 1 | 12 * kEach);
  return kept | ((masks ^ 8 * kEach) >> 1 & 4 * kEach);
}

// Either half of eight weights has both kept pairs, one of them in either of its places, or none.
Val BlockReader::MaskedQuad(const Expression& e, int first_weight) {
  const Val mask = Masks(e, first_weight / 32 * 32) >> first_weight % 32 / 8 * 8;
  const Val both = Quad(e.kept(), first_weight / 8 * 8);
  if (first_weight % 8 == 0) {
    const Val first = Select(Equal(mask & 2, 0), (both & 0xFFFF) << ((mask & 1) << 4), 0);
    return Select(Equal(mask & 8, 0), both, first);
  }
  const Val second = Select(Equal(mask & 8, 0), 0, both >> 16 << ((mask & 4) << 2));
  return Select(Equal(mask & 2, 0), second, both);
}

Val BlockReader::Quad(const Expression& e, int first_weight) {
  if (e.kind() == Kind::kConstant) return Val((e.low() & 255) * 0x01010101).As(I32[lanes_]);
  if (e.kind() == Kind::kPlane) return PlaneQuad(e.plane(), first_weight);
  if (e.kind() == Kind::kMasked) return MaskedQuad(e, first_weight);
  if (e.kind() == Kind::kLookup) {
    return e.span() > 1 ? CodebookQuad(e, first_weight)
                        : LookUpBytes(e.table(), Quad(e.index(), first_weight));
  }
  // Where no byte can carry into the next, whole words do the arithmetic.
  const bool words = e.left().low() >= 0 && e.right().low() >= 0 && e.high() < 256;
  const Val a = Quad(e.left(), first_weight);
  if (words && e.kind() == Kind::kMultiply && e.right().period() == 0) return a * e.right().low();
  const Val b = Quad(e.right(), first_weight);
  if (words && e.kind() == Kind::kAdd) return a + b;
  const Val left = Bitcast(a, I8);
  return Bitcast(e.kind() == Kind::kAdd ? left + Bitcast(b, I8) : left * Bitcast(b, I8), I32);
}

Val BlockReader::Codes(const Expression& e, int first_weight, int weights) {
  Vals quads;
  for (int i = 0; i < weights; i += 4) quads.push_back(Quad(e, first_weight + i));
  return Bitcast(Concatenate(quads), I8);
}

Val BlockReader::Floats(const Expression& e, int first_weight, int weights) {
  if (e.kind() == Kind::kConstant) return Val(e.value()).As(F32[lanes_ * weights]);
  if (e.kind() == Kind::kAdd || e.kind() == Kind::kMultiply) {
    const Val a = Floats(e.left(), first_weight, weights);
    const Val b = Floats(e.right(), first_weight, weights);
    return e.kind() == Kind::kAdd ? a + b : a * b;
  }
  if (e.kind() == Kind::kPlane && layout_->format().planes[e.plane()].element != Element::kTrit) {
    return PlaneFloats(e.plane(), first_weight, weights);
  }
  Vals codes;
  for (int i = first_weight; i < first_weight + weights; ++i) {
    codes.push_back(ShiftRightSigned(Quad(e, i / 4 * 4) << (24 - i % 4 * 8), 24));
  }
  return Convert(Concatenate(codes), F32);
}

Val BlockReader::Decoded(int weight) {
  const Format& format = layout_->format();
  const Val code = Floats(format.code, weight);
  if (format.block_values == 1) return code;
  const Val scaled = code * Floats(format.scale, weight);
  return format.offset.IsConstant(0) ? scaled : scaled + Floats(format.offset, weight);
}

Val BlockReader::PlaneFloats(int plane, int first_weight, int weights) {
  const Plane& description = layout_->format().planes[plane];
  Vals elements;
  for (int i = 0; i < weights; ++i) elements.push_back(Elements(plane, first_weight + i, 1, 0));
  const Val bits = Concatenate(elements);
  if (description.integer()) return Convert(ExtendSign(bits, description), F32);
  switch (description.element) {
    case Element::kF16:
      return HalfToFloat(Convert(bits, I16));
    case Element::kE4M3: {
      const Val magnitude = Select(Equal(bits & 0x7F, 0x7F), NAN, E4M3Magnitude(bits));
      return Bitcast(Bitcast(magnitude, I32) | (bits & 0x80) << 24, F32);
    }
    case Element::kUnsignedE4M3:
      return Select(Equal(bits, 0x7F), 0, E4M3Magnitude(bits));
    case Element::kE8M0:
      return Bitcast(Max(bits << 23, 1 << 22), F32);
    default:
      return Bitcast(bits << (32 - description.bits), F32);
  }
}

}  // namespace lathe::emit
