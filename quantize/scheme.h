// A format's description, read backwards: which numbers the encoder chooses, and where they go.
#pragma once

#include <optional>
#include <vector>

#include "ir/formats/format.h"

namespace lathe::quantize {

// An integer from `low` to `high`. Less `bias`, it is cut into digits, each in a plane.
struct Whole {
  struct Digit {
    int plane = 0;
    int shift = 0;
  };
  std::vector<Digit> digits;
  int bias = 0;
  float low = 0;
  float high = 0;
};

// A scale or an offset: `sign` times an f16. That serves one group of weights, or is the unit of a
// whole block, in which each group has a multiple of it.
struct Factor {
  int plane = 0;
  float sign = 1;
  std::optional<Whole> multiple;
};

struct Scheme {
  // Empty if the format is of another kind.
  static std::optional<Scheme> Of(const Format& format);

  bool nested() const { return scale.multiple.has_value(); }

  const Format* format = nullptr;
  int group = 0;  // How many weights share a scale and an offset: 16, 32 or 64.
  Factor scale;
  std::optional<Factor> offset;
  Whole code;
  std::vector<float> table;  // If codes are looked up: their values, rising.
  std::optional<int> mask_plane;
  // For each plane, element and piece in turn, the position of its first bit in a block.
  std::vector<std::vector<int>> positions;
};

}  // namespace lathe::quantize
