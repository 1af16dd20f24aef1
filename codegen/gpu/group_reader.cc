#include "codegen/gpu/group_reader.h"

namespace lathe::gpu {
namespace {

// The bytes that a row has in each group, which lie one group after the other.
int GroupBytes(const Layout& layout, int values) {
  for (const auto& [p, plane] : llvm::enumerate(layout.format().planes)) {
    if (plane.period == 1 && plane.element != Element::kTrit && layout.values() > values) {
      return (layout.Position(p, values, 0) - layout.Position(p, 0, 0)) / 8;
    }
  }
  return 0;
}

GroupReader::Place Locate(const Packed& weight, Val group) {
  const int groups = weight.layout().values() / weight.group_values();
  return {group / groups, group % groups, weight.group_values()};
}

}  // namespace

Packed::Packed(graph::WeightType type, Val address)
    : layout_(Layout::Of(type)),
      rows_(type.getRows()),
      width_(type.getWidth()),
      address_(address) {}

Val Packed::BlockAddress(Val row, Val block) const {
  const int panel = layout_.panel();
  return address_ + row / panel * layout_.Bytes(panel, width_) + block * (panel * layout_.bytes());
}

GroupReader::GroupReader(const Packed& weight, Val first_row, Val group, int lanes)
    : GroupReader(weight, first_row, Locate(weight, group), lanes) {}

GroupReader::GroupReader(const Packed& weight, Val first_row, const Place& place, int lanes)
    : BlockReader(weight.layout(), weight.BlockAddress(first_row, place.block),
                  first_row % weight.layout().panel(), lanes),
      layout_(weight.layout()),
      values_(place.values),
      groups_(layout_.values() / values_),
      within_(place.number),
      own_(Moved(within_ * GroupBytes(layout_, values_))) {}

Val GroupReader::Elements(int plane, int first_weight, int count, int stride) {
  if (format().planes[plane].period == 1) return own_.Elements(plane, first_weight, count, stride);
  Val all = Shared(plane, first_weight);
  for (int i = 1; i < count; ++i) all = all | Shared(plane, first_weight + i) << i * stride;
  return all;
}

Val GroupReader::ByPlace(int weight, llvm::function_ref<int(int)> number) {
  Val chosen = number(weight);
  for (int g = 1; g < groups_; ++g) {
    const int next = number(g * values_ + weight);
    if (next != number((g - 1) * values_ + weight)) chosen = Select(within_ >= g, next, chosen);
  }
  return chosen;
}

Val GroupReader::Bytes(int plane, int first_weight, int low) {
  const Plane& description = format().planes[plane];
  const auto word = [&](int element, int bit) {
    return layout_.WordAt(layout_.Position(plane, element, bit));
  };
  if (description.element == Element::kTrit) {
    return Moved(ByPlace(first_weight, [&](int i) { return word(i, 0).offset; })).LoadWord({0, 4});
  }
  const Val quad = (within_ * values_ + first_weight) / (4 * description.period);
  Val bytes = Val(0).As(I32);
  for (int bit = low, slice = 0; bit < std::min(low + 8, description.bits); bit += slice) {
    slice = SliceBits(description, bit);
    const Val level = quad * slice;
    Val bits = Moved(level / 8 * 4).LoadWord(word(0, bit));
    if (slice < 8) bits = (bits >> Convert(level % 8, I32)) & ((1 << slice) - 1) * 0x01010101;
    bytes = bytes | bits << (bit - low);
  }
  return bytes;
}

// An element that several weights share, such as a scale.
Val GroupReader::Shared(int plane, int weight) {
  const Plane& description = format().planes[plane];
  const int bits = description.bits;
  const int elements = layout_.Elements(plane);
  const auto fixed = [&](int group) {
    return BlockReader::Elements(plane, group * values_ + weight, 1, 0);
  };
  if (groups_ == 1 || elements == 1) return fixed(0);

  const Layout::Word last = layout_.WordAt(layout_.Position(plane, elements - 1, bits - 1));
  if (!description.integer() || last.bytes != 4) {
    Val chosen = fixed(0);
    for (int g = 1; g < groups_; ++g) chosen = Select(Equal(within_, g), fixed(g), chosen);
    return chosen;
  }
  // Integers lie tight in whole words, so the thread loads only the one or two that it needs.
  const Layout::Word first = layout_.WordAt(layout_.Position(plane, 0, 0));
  const int start = layout_.Position(plane, 0, 0) - Field(first.offset);
  const Val position = (within_ * values_ + weight) / description.period * bits + start;
  const auto word = [&](Val bit) { return Moved(bit / 32 * 4).LoadWord(first); };
  const Val shift = Convert(position % 32, I32);
  Val element = word(position) >> shift;
  if (32 % bits != 0 || start % bits != 0) {
    element = element | word(position + (bits - 1)) << 1 << (31 - shift);
  }
  return element & ((1 << bits) - 1);
}

Vals GroupReader::Weights() {
  const Format& f = format();
  Vals weights;
  for (int i = 0; i < values_; ++i) {
    if (!f.quantized()) {
      weights.push_back(Decoded(i));
      continue;
    }
    // A byte in the mantissa of 2^23 converts at several times the rate of the instruction for it.
    const int low = static_cast<int>(f.code.low());
    const Val bytes = Bitcast(Codes(f.code - low, i / 4 * 4), I32);
    const Val code = Bitcast(((bytes >> i % 4 * 8) & 0xFF) | 0x4B000000, F32) + (low - 0x1p23);
    const Val scale = Floats(f.scale, i / 16 * 16);
    weights.push_back(f.offset.IsConstant(0) ? code * scale
                                             : Fma(code, scale, Floats(f.offset, i / 16 * 16)));
  }
  return weights;
}

}  // namespace lathe::gpu
