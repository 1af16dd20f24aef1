#include "quantize/matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "quantize/scheme.h"
#include "support/unaligned.h"

namespace lathe::quantize {
namespace {

void ReadFloats(Element element, const std::byte* from, int64_t count, float* to) {
  const auto bits = [from](int64_t i) {
    uint16_t half = 0;
    std::memcpy(&half, from + 2 * i, 2);
    return uint32_t{half};
  };
  if (element == Element::kF16) {
    for (int64_t i = 0; i < count; ++i) to[i] = FromF16(bits(i));
  } else if (element == Element::kBf16) {
    for (int64_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(bits(i) << 16);
  } else {
    std::memcpy(to, from, count * sizeof(float));
  }
}

// Decodes dense blocks a plane at a time, where the reference decoder goes a bit at a time.
class BlockDecoder {
 public:
  explicit BlockDecoder(const Scheme& scheme)
      : scheme_(scheme),
        format_(*scheme.format),
        padded_(format_.block_bytes + sizeof(uint32_t)),
        elements_(format_.planes.size() * format_.block_values) {}

  void Decode(const std::byte* block, float* values) {
    std::copy_n(block, format_.block_bytes, padded_.begin());
    for (int p = 0; p < std::ssize(format_.planes); ++p) Unpack(p);
    for (int g = 0; g < format_.block_values / scheme_.group; ++g) {
      const float scale = ValueOf(scheme_.scale, g);
      const float offset = scheme_.offset ? ValueOf(*scheme_.offset, g) : 0;
      for (int i = g * scheme_.group; i < (g + 1) * scheme_.group; ++i) {
        const int code = ValueOf(scheme_.code, i);
        const float product =
            scale * (scheme_.table.empty() ? static_cast<float>(code) : scheme_.table[code]);
        values[i] = product + offset;
      }
    }
  }

 private:
  int32_t* ElementsOf(int plane) { return &elements_[plane * format_.block_values]; }

  void Unpack(int p) {
    const Plane& plane = format_.planes[p];
    const int count = format_.block_values / plane.period;
    const int pieces = static_cast<int>(plane.pieces.size());
    const int* positions = scheme_.positions[p].data();
    int32_t* elements = ElementsOf(p);
    std::fill_n(elements, count, 0);
    for (int piece = 0, shift = 0; piece < pieces; shift += plane.pieces[piece++].bits) {
      const uint32_t mask = (1U << plane.pieces[piece].bits) - 1;
      for (int j = 0; j < count; ++j) {
        const auto position = static_cast<uint32_t>(positions[j * pieces + piece]);
        uint32_t word = 0;
        std::memcpy(&word, &padded_[position / 8], sizeof word);
        elements[j] |= static_cast<int32_t>((word >> position % 8 & mask) << shift);
      }
    }
    if (plane.element != Element::kSigned) return;
    const int32_t sign = 1 << (plane.bits - 1);
    for (int j = 0; j < count; ++j) elements[j] = (elements[j] ^ sign) - sign;
  }

  int ValueOf(const Whole& whole, int j) {
    int value = whole.bias;
    for (const auto [plane, shift] : whole.digits) value += ElementsOf(plane)[j] << shift;
    return value;
  }

  float ValueOf(const Factor& factor, int group) {
    const float half = factor.sign * FromF16(ElementsOf(factor.plane)[factor.multiple ? 0 : group]);
    return factor.multiple ? half * static_cast<float>(ValueOf(*factor.multiple, group)) : half;
  }

  const Scheme& scheme_;
  const Format& format_;
  std::vector<std::byte> padded_;  // So that whole words can be read.
  std::vector<int32_t> elements_;
};

}  // namespace

Matrix Matrix::Of(std::span<const float> values, int64_t width) {
  return Of(*FindFormat("f32"), std::as_bytes(values), width);
}

Matrix Matrix::Of(const Format& format, std::span<const std::byte> blocks, int64_t width) {
  const int64_t bytes = format.Bytes(width);
  const std::optional<Scheme> scheme = format.sparse() ? std::nullopt : Scheme::Of(format);
  const auto read = [&format, scheme, blocks, width, bytes](int64_t row, float* values) {
    const std::span<const std::byte> from = blocks.subspan(row * bytes, bytes);
    if (format.block_values == 1) {
      ReadFloats(format.planes[0].element, from.data(), width, values);
    } else if (scheme) {
      BlockDecoder decoder(*scheme);
      for (int64_t b = 0; b < width / format.block_values; ++b) {
        decoder.Decode(&from[b * format.block_bytes], values + b * format.block_values);
      }
    } else {
      std::ranges::copy(format.Decode(from), values);
    }
  };
  return {bytes == 0 ? 0 : std::ssize(blocks) / bytes, width, read};
}

}  // namespace lathe::quantize
