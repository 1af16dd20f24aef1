#include "codegen/block_reader.h"

#include <algorithm>
#include <optional>

#include "codegen/math.h"

namespace lathe::emit {
namespace {

using Kind = Expression::Kind;

Val Evaluate(const Expression& e, Type type, llvm::function_ref<Val(int plane)> read) {
  if (e.kind() == Kind::kConstant) return Val(e.low()).As(type);
  if (e.kind() == Kind::kPlane) return read(e.plane());
  const Val a = Evaluate(e.left(), type, read);
  const Val b = Evaluate(e.right(), type, read);
  return e.kind() == Kind::kAdd ? a + b : a * b;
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
  for (const BitMove move : moves) {
    if (move.from >= Field(word.offset + word.bytes)) word = layout_->WordAt(move.from);
    const int distance = move.to - (move.from - Field(word.offset));
    Term& term = terms.try_emplace({word.offset, distance}, Term{word}).first->second;
    term.mask |= 1U << move.to;
  }

  std::optional<Val> result;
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

Val BlockReader::Codes(const Expression& e, int first_weight, int weights) {
  return Evaluate(e, I8[lanes_ * weights], [&](int plane) {
    Vals quads;
    for (int i = 0; i < weights; i += 4) quads.push_back(Elements(plane, first_weight + i, 4, 8));
    return ExtendSign(Bitcast(Concatenate(quads), I8), layout_->format().planes[plane]);
  });
}

Val BlockReader::Floats(const Expression& e, int first_weight, int weights) {
  return Evaluate(e, F32[lanes_ * weights],
                  [&](int plane) { return PlaneFloats(plane, first_weight, weights); });
}

Val BlockReader::Decoded(int weight) {
  const Format& format = layout_->format();
  const Val code = Floats(format.code, weight);
  if (!format.quantized()) return code;
  const Val scaled = code * Floats(format.scale, weight);
  return format.offset.IsConstant(0) ? scaled : scaled + Floats(format.offset, weight);
}

Val BlockReader::PlaneFloats(int plane, int first_weight, int weights) {
  const Plane& description = layout_->format().planes[plane];
  Vals elements;
  for (int i = 0; i < weights; ++i) elements.push_back(Elements(plane, first_weight + i, 1, 0));
  const Val bits = Concatenate(elements);
  if (description.integer()) return Convert(ExtendSign(bits, description), F32);
  if (description.element == Element::kF16) return HalfToFloat(Convert(bits, I16));
  return Bitcast(bits << (32 - description.bits), F32);
}

}  // namespace lathe::emit
