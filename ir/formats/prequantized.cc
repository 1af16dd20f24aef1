#include "ir/formats/prequantized.h"

#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

struct Group {
  int weights;
  const char* type;  // Of the scale.
  Element element;
  int bits;
};

// Extends the block by a plane whose elements follow one another, with no gaps.
Expression Append(Format& f, std::string name, Element element, int bits, int period) {
  const int start = Field(f.block_bytes);
  f.block_bytes += f.block_values / period * bits / 8;
  return f.Add(std::move(name), element, period, {{bits, [=](int j) { return start + j * bits; }}});
}

Format Scaled(const std::string& codes, Element element, int bits, const Group& g) {
  Format f{Cat(codes, "_g", g.weights, "_", g.type), g.weights};
  f.code = Append(f, "q", element, bits, 1);
  f.scale = Append(f, "scale", g.element, g.bits, g.weights);
  if (f.code.high() > 127) {  // Codes must fit int8, so the offset takes the rest.
    f.code = f.code - 128;
    f.offset = f.scale * 128;
  }
  return f;
}

// scale * q + bias
Format Mlx(int bits, const Group& g) {
  Format f = Scaled(Cat("mlx", bits), Element::kUnsigned, bits, g);
  f.offset = f.offset + Append(f, "bias", g.element, g.bits, g.weights);
  return f;
}

// scale * (q - zero). GPTQ's first version stores each zero `less` by one.
Format ZeroPoint(const std::string& codes, int bits, int less, const Group& g) {
  Format f = Scaled(codes, Element::kUnsigned, bits, g);
  const Expression zero = Append(f, "zero", Element::kUnsigned, 8, g.weights) + less;
  f.offset = f.offset - f.scale * zero;
  return f;
}

}  // namespace

const std::map<std::string, Format, std::less<>>& PrequantizedFormats() {
  static const auto kFormats = [] {
    std::map<std::string, Format, std::less<>> formats;
    const auto add = [&](const Format& format) { formats.emplace(format.name, format); };
    for (int weights = 32; weights <= kLargestPrequantizedBlock; weights *= 2) {
      for (const Group g :
           {Group{weights, "f16", Element::kF16, 16}, Group{weights, "bf16", Element::kBf16, 16},
            Group{weights, "f32", Element::kF32, 32}}) {
        for (int bits = 1; bits <= 8; ++bits) add(Mlx(bits, g));
        for (const int bits : {2, 3, 4, 8}) {
          add(ZeroPoint(Cat("gptq", bits), bits, 1, g));
          add(ZeroPoint(Cat("gptq", bits, "v2"), bits, 0, g));
        }
        add(ZeroPoint("awq4", 4, 0, g));
        add(Scaled("fp8", Element::kE4M3, 8, g));
      }
      add(Scaled("fp8", Element::kE4M3, 8, {weights, "e8m0", Element::kE8M0, 8}));
    }
    return formats;
  }();
  return kFormats;
}

}  // namespace lathe
