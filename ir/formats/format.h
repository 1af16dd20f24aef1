// A weight format, described once: which bits of a block form its planes, and the formula
//   weight = scale * code + offset
// over them. Sizes, decoders, packers and matmuls on every target are derived from this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/formats/expression.h"

namespace lathe {

enum class Element : uint8_t {
  kUnsigned,
  kSigned,
  kTrit,  // One of the five base-3 digits of the fraction byte / 256.
  kF16,
  kBf16,
  kF32,
  kE4M3,          // 0x7F and 0xFF are NaN.
  kUnsignedE4M3,  // The top bit is ignored, and 0x7F is zero.
  kE8M0,          // 2^(byte - 127); 255 is infinite.
};

// Some neighbouring bits of each element of a plane, and where they lie, in bits from the start of
// the block, for element j.
struct Piece {
  int bits = 0;
  std::function<int(int j)> at;
};

// An array in each block, with one element for every `period` weights.
struct Plane {
  std::string name;
  Element element = Element::kUnsigned;
  int period = 1;
  int bits = 0;
  std::vector<Piece> pieces;  // From the lowest bits up.
  // For trits: the power of three that brings element j to the front of its byte.
  std::function<int(int j)> power;

  bool integer() const { return element <= Element::kTrit; }
  // Whether a few weights have an element between them: a codebook's index, a mask or a kept code.
  bool by_entry() const { return integer() && (period == 2 || period == 4 || period == 8); }
  int Position(int j, int bit) const;
};

// How the quantize pass chooses a block's scale.
enum class Fit : uint8_t {
  kNone,           // The pass cannot produce this format.
  kMagnitude,      // The largest magnitude gets the highest code.
  kSignedExtreme,  // The value of the largest magnitude gets the lowest code, whatever its sign.
};

struct Format {
  std::string name;
  int block_values = 1;
  int block_bytes = 0;
  std::vector<Plane> planes;
  Expression code = 0;  // An integer, or the value itself in a float format.
  Expression scale = 1;
  Expression offset = 0;
  Fit fit = Fit::kNone;

  // For writing descriptions: each adds a plane and returns its value.
  Expression Add(std::string plane_name, Element element, int period, std::vector<Piece> pieces);
  Expression Half(std::string plane_name, int byte);  // One f16 for the whole block.

  bool quantized() const { return code.integer(); }
  bool sparse() const { return code.kind() == Expression::Kind::kMasked; }
  // `values` is a multiple of block_values.
  int64_t Bytes(int64_t values) const { return values / block_values * block_bytes; }
  // The reference decoder: slow, and independent of generated code.
  std::vector<float> Decode(std::span<const std::byte> blocks) const;
};

// The position of the k-th field of `bits` bits, counted from the low end of `byte`.
constexpr int Field(int byte, int bits = 8, int k = 0) { return 8 * byte + bits * k; }
// The position of a bit that files leave out: the parity of the seven bits from `first` on. Such
// positions are negative, and this function is its own inverse.
constexpr int Parity(int first) { return -1 - first; }

// Lower-case names, such as "q4_k" and "bf16". Null if there is none.
const Format* FindFormat(std::string_view name);
std::vector<const Format*> AllFormats();

// Checks a description, and makes it known by name until the process ends.
absl::StatusOr<const Format*> RegisterFormat(Format format);

}  // namespace lathe
