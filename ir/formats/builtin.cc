// The float types and ggml's block types. Throughout, i counts weights and g counts their groups.
#include "ir/formats/builtin.h"

#include <string>
#include <utility>

namespace lathe {
namespace {

using enum Element;

Format Float(std::string name, Element element, int bytes) {
  Format f{std::move(name), 1, bytes};
  f.code = f.Add("value", element, 1, {{8 * bytes, [](int) { return 0; }}});
  return f;
}

// `width` bytes hold the low nibbles of `width` weights, then the high nibbles of the next ones.
Piece Nibbles(int byte, int width) {
  return {4, [=](int i) {
            return Field(byte + i / (2 * width) * width + i % width, 4, i / width % 2);
          }};
}

Format Q8_0() {
  Format f{"q8_0", 32, 34};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kSigned, 1, {{8, [](int i) { return Field(2 + i); }}});
  f.fit = Fit::kMagnitude;
  return f;
}

Format Q4_0() {
  Format f{"q4_0", 32, 18};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kUnsigned, 1, {Nibbles(2, 16)}) - 8;
  f.fit = Fit::kSignedExtreme;
  return f;
}

Format Q5_0() {
  Format f{"q5_0", 32, 22};
  f.scale = f.Half("d", 0);
  f.code =
      f.Add("q", kUnsigned, 1, {Nibbles(6, 16), {1, [](int i) { return Field(2, 1, i); }}}) - 16;
  return f;
}

// Q4_K and Q5_K start with two f16, then a 6-bit scale and minimum for each of eight groups.
Format WithScalesAndMinimums(Format f) {
  const auto six_bits = [&f](std::string name, int byte, int nibble) {
    return f.Add(
        std::move(name), kUnsigned, 32,
        {{4, [=](int g) { return g < 4 ? Field(byte + g) : Field(8 + g, 4, nibble); }},
         {2, [=](int g) { return g < 4 ? Field(byte + g, 2, 2) : Field(byte + g - 4, 2, 3); }}});
  };
  const Expression d = f.Half("d", 0);
  const Expression dmin = f.Half("dmin", 2);
  f.scale = d * six_bits("scales", 4, 0);
  f.offset = -dmin * six_bits("minimums", 8, 1);
  return f;
}

Format Q4_K() {
  Format f = WithScalesAndMinimums({"q4_k", 256, 144});
  f.code = f.Add("q", kUnsigned, 1, {Nibbles(16, 32)});
  return f;
}

Format Q5_K() {
  Format f = WithScalesAndMinimums({"q5_k", 256, 176});
  const Piece high = {1, [](int i) { return Field(16 + i % 32, 1, i / 32); }};
  f.code = f.Add("q", kUnsigned, 1, {Nibbles(48, 32), high});
  return f;
}

Format Q6_K() {
  Format f{"q6_k", 256, 210};
  const Piece high = {2, [](int i) { return Field(128 + i / 128 * 32 + i % 32, 2, i / 32 % 4); }};
  const Expression d = f.Half("d", 208);
  f.scale = d * f.Add("scales", kSigned, 16, {{8, [](int g) { return Field(192 + g); }}});
  f.code = f.Add("q", kUnsigned, 1, {Nibbles(0, 64), high}) - 32;
  return f;
}

}  // namespace

std::vector<Format> BuiltinFormats() {
  return {Float("f32", kF32, 4),
          Float("f16", kF16, 2),
          Float("bf16", kBf16, 2),
          Q8_0(),
          Q4_0(),
          Q5_0(),
          Q4_K(),
          Q5_K(),
          Q6_K()};
}

}  // namespace lathe
