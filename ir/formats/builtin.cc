// The float types, ggml's block types and lathe's sparse ones. Throughout, i counts weights and g
// counts their groups.
#include "ir/formats/builtin.h"

#include <string>
#include <utility>

#include "ir/formats/grids.h"

namespace lathe {
namespace {

using enum Element;

Format Float(std::string name, Element element, int bytes) {
  Format f{std::move(name), 1, bytes};
  f.code = f.Add("value", element, 1, {{8 * bytes, [](int) { return 0; }}});
  return f;
}

// Fields of `bits` bits, one after the other.
Piece InOrder(int bits, int byte) {
  return {bits, [=](int i) { return Field(byte, bits, i); }};
}

// `width` bytes hold one field each of `width` elements, and above those the next elements' fields.
Piece Stacked(int bits, int byte, int width) {
  const int layers = 8 / bits;
  return {bits, [=](int i) {
            return Field(byte + i / (layers * width) * width + i % width, bits, i / width % layers);
          }};
}

// Each `stride` bits hold `count` fields in order, from the bit `first` on.
Piece Spaced(int bits, int first, int stride, int count = 1) {
  return {bits, [=](int i) { return first + i / count * stride + i % count * bits; }};
}

//===- One scale for each block -----------------------------------------------------------===//

Format Q8_0() {
  Format f{"q8_0", 32, 34};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kSigned, 1, {InOrder(8, 2)});
  f.fit = Fit::kMagnitude;
  return f;
}

Format Q8_1() {
  Format f{"q8_1", 32, 36};
  f.scale = f.Half("d", 0);
  f.Half("sum", 2);
  f.code = f.Add("q", kSigned, 1, {InOrder(8, 4)});
  return f;
}

Format Q8_K() {
  Format f{"q8_k", 256, 292};
  f.scale = f.Add("d", kF32, 256, {InOrder(32, 0)});
  f.code = f.Add("q", kSigned, 1, {InOrder(8, 4)});
  f.Add("sums", kSigned, 16, {InOrder(16, 260)});
  return f;
}

Format Q4_0() {
  Format f{"q4_0", 32, 18};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 2, 16)}) - 8;
  f.fit = Fit::kSignedExtreme;
  return f;
}

Format Q4_1() {
  Format f{"q4_1", 32, 20};
  f.scale = f.Half("d", 0);
  f.offset = f.Half("m", 2);
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 4, 16)});
  return f;
}

Format Q5_0() {
  Format f{"q5_0", 32, 22};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 6, 16), InOrder(1, 2)}) - 16;
  return f;
}

Format Q5_1() {
  Format f{"q5_1", 32, 24};
  f.scale = f.Half("d", 0);
  f.offset = f.Half("m", 2);
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 8, 16), InOrder(1, 4)});
  return f;
}

Format Q1_0() {
  Format f{"q1_0", 128, 18};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kUnsigned, 1, {InOrder(1, 2)}) * 2 - 1;
  return f;
}

// Prism's PQ2_0 differs only in its longer blocks.
Format Q2_0(std::string name, int weights) {
  Format f{std::move(name), weights, 2 + weights / 4};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kUnsigned, 1, {InOrder(2, 2)}) - 1;
  return f;
}

// Runs of 8n, 4n and n bytes hold their first weights' trits in front, and the next ones' behind.
// In Prism's PTQ1_0, n is 2.
Format TQ1_0(std::string name, int n) {
  Format f{std::move(name), 64 * n, 13 * n + 2};
  const auto byte = [n](int i) {
    return Field(i < 40 * n ? i % (8 * n) : i < 60 * n ? 8 * n + i % (4 * n) : 12 * n + i % n);
  };
  f.code = f.Add("q", kTrit, 1, {{8, byte}}) - 1;
  f.planes.back().power = [n](int i) {
    constexpr int kPowers[] = {1, 3, 9, 27, 81};
    return kPowers[i < 40 * n ? i / (8 * n) : i < 60 * n ? i / (4 * n) - 10 : i / n - 60];
  };
  f.scale = f.Half("d", 13 * n);
  return f;
}

Format TQ2_0() {
  Format f{"tq2_0", 256, 66};
  f.code = f.Add("q", kUnsigned, 1, {Stacked(2, 0, 32)}) - 1;
  f.scale = f.Half("d", 64);
  return f;
}

//===- The K types: small scales under a large one ----------------------------------------===//

Format Q2_K() {
  Format f{"q2_k", 256, 84};
  const Expression d = f.Half("d", 80);
  const Expression dmin = f.Half("dmin", 82);
  f.scale = d * f.Add("scales", kUnsigned, 16, {Spaced(4, 0, 8)});
  f.offset = -dmin * f.Add("minimums", kUnsigned, 16, {Spaced(4, 4, 8)});
  f.code = f.Add("q", kUnsigned, 1, {Stacked(2, 16, 32)});
  return f;
}

Format Q3_K() {
  Format f{"q3_k", 256, 110};
  const Expression d = f.Half("d", 108);
  f.scale = d * (f.Add("scales", kUnsigned, 16, {Stacked(4, 96, 8), Stacked(2, 104, 4)}) - 32);
  f.code = f.Add("q", kUnsigned, 1, {Stacked(2, 32, 32), Stacked(1, 0, 32)}) - 4;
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
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 16, 32)});
  return f;
}

Format Q5_K() {
  Format f = WithScalesAndMinimums({"q5_k", 256, 176});
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 48, 32), Stacked(1, 16, 32)});
  return f;
}

Format Q6_K() {
  Format f{"q6_k", 256, 210};
  const Expression d = f.Half("d", 208);
  f.scale = d * f.Add("scales", kSigned, 16, {InOrder(8, 192)});
  f.code = f.Add("q", kUnsigned, 1, {Stacked(4, 0, 64), Stacked(2, 128, 32)}) - 32;
  return f;
}

//===- Four bits that pick from a table ---------------------------------------------------===//

Expression NonLinear(const Expression& q) {
  return Expression::Lookup(
      {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, q);
}

Expression TwiceE2M1(const Expression& q) {
  return Expression::Lookup({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, q);
}

Format IQ4_NL() {
  Format f{"iq4_nl", 32, 18};
  f.scale = f.Half("d", 0);
  f.code = NonLinear(f.Add("q", kUnsigned, 1, {Stacked(4, 2, 16)}));
  return f;
}

Format IQ4_XS() {
  Format f{"iq4_xs", 256, 136};
  const Expression d = f.Half("d", 0);
  f.scale = d * (f.Add("scales", kUnsigned, 32, {InOrder(4, 4), InOrder(2, 2)}) - 32);
  f.code = NonLinear(f.Add("q", kUnsigned, 1, {Stacked(4, 8, 16)}));
  return f;
}

Format MXFP4() {
  Format f{"mxfp4", 32, 17};
  f.scale = f.Add("e", kE8M0, 32, {InOrder(8, 0)}) * 0.5;
  f.code = TwiceE2M1(f.Add("q", kUnsigned, 1, {Stacked(4, 1, 16)}));
  return f;
}

Format NVFP4() {
  Format f{"nvfp4", 64, 36};
  f.scale = f.Add("scales", kUnsignedE4M3, 16, {InOrder(8, 0)}) * 0.5;
  f.code = TwiceE2M1(f.Add("q", kUnsigned, 1, {Stacked(4, 4, 8)}));
  return f;
}

//===- Codebooks --------------------------------------------------------------------------===//

// values[2 * digit + bit], where the plane `index` picks the entry of the grid that has the digit.
Expression FromGrid(Format& f, Grid grid, std::vector<Piece> index, const Expression& bit,
                    std::vector<int> values) {
  for (int& digit : grid.digits) digit *= 2;
  const Expression entry = f.Add("index", kUnsigned, grid.span, std::move(index));
  return Expression::Lookup(std::move(values),
                            Expression::Lookup(std::move(grid.digits), entry, grid.span) + bit);
}

// The grid gives each weight its magnitude, and a bit makes it negative.
Expression SignedGrid(Format& f, Grid grid, std::vector<Piece> index, Piece signs,
                      const std::vector<int>& magnitudes) {
  std::vector<int> values;
  for (const int magnitude : magnitudes) values.insert(values.end(), {magnitude, -magnitude});
  const Expression negative = f.Add("signs", kUnsigned, 1, {std::move(signs)});
  return FromGrid(f, std::move(grid), std::move(index), negative, std::move(values));
}

// Seven signs for each eight weights. The last one makes the count of negative weights even.
Piece EvenSigns(const Piece& sevens) {
  return {1, [at = sevens.at](int i) { return i % 8 < 7 ? at(i / 8) + i % 8 : Parity(at(i / 8)); }};
}

// d * (2 * s + 1) * unit
Expression OddScale(Format& f, const Expression& d, double unit, int period, Piece s) {
  return d * (2 * unit) * (f.Add("scales", kUnsigned, period, {std::move(s)}) + 0.5);
}

Format IQ2_XXS() {
  Format f{"iq2_xxs", 256, 66};
  f.scale = OddScale(f, f.Half("d", 0), 0.125, 32, Spaced(4, Field(6) + 28, 64));
  f.code = SignedGrid(f, Iq2XxsGrid(), {Spaced(8, Field(2), 64, 4)},
                      EvenSigns(Spaced(7, Field(6), 64, 4)), {8, 25, 43});
  return f;
}

Format IQ2_XS() {
  Format f{"iq2_xs", 256, 74};
  f.scale = OddScale(f, f.Half("d", 0), 0.125, 16, InOrder(4, 66));
  f.code = SignedGrid(f, Iq2XsGrid(), {Spaced(9, Field(2), 16)},
                      EvenSigns(Spaced(7, Field(2) + 9, 16)), {8, 25, 43});
  return f;
}

Format IQ2_S() {
  Format f{"iq2_s", 256, 82};
  f.scale = OddScale(f, f.Half("d", 0), 0.125, 16, InOrder(4, 74));
  f.code = SignedGrid(f, Iq2SGrid(), {InOrder(8, 2), InOrder(2, 66)}, InOrder(1, 34), {8, 25, 43});
  return f;
}

Format IQ3_XXS() {
  Format f{"iq3_xxs", 256, 98};
  f.scale = OddScale(f, f.Half("d", 0), 0.25, 32, Spaced(4, Field(66) + 28, 32));
  f.code = SignedGrid(f, Iq3XxsGrid(), {InOrder(8, 2)}, EvenSigns(Spaced(7, Field(66), 32, 4)),
                      {4, 12, 20, 28, 36, 44, 52, 62});
  return f;
}

Format IQ3_S() {
  Format f{"iq3_s", 256, 110};
  f.scale = OddScale(f, f.Half("d", 0), 1, 32, InOrder(4, 106));
  f.code = SignedGrid(f, Iq3SGrid(), {InOrder(8, 2), InOrder(1, 66)}, InOrder(1, 74),
                      {1, 3, 5, 7, 9, 11, 13, 15});
  return f;
}

// The IQ1 types add an eighth to the grid's -1, 0 or 1, or take it away.
Format IQ1_S() {
  Format f{"iq1_s", 256, 50};
  f.scale = OddScale(f, f.Half("d", 0), 1, 32, Spaced(3, Field(34) + 12, 16));
  const Expression less = f.Add("less", kUnsigned, 32, {Spaced(1, Field(34) + 15, 16)});
  f.offset = f.scale * (less * -0.25 - 0.875);
  const Expression index =
      f.Add("index", kUnsigned, 8, {InOrder(8, 2), Spaced(3, Field(34), 16, 4)});
  f.code = Expression::Lookup(Iq1Grid().digits, index, 8);
  return f;
}

Format IQ1_M() {
  Format f{"iq1_m", 256, 56};
  const auto top = [](int byte) { return Spaced(4, Field(byte) + 12, 0); };
  const Expression d = f.Add("d", kF16, 256, {top(48), top(50), top(52), top(54)});
  f.scale = OddScale(f, d, 0.125, 16, Spaced(3, Field(48), 16, 4));
  const Expression less = f.Add("less", kUnsigned, 8, {Spaced(1, Field(32) + 3, 4)});
  f.code =
      FromGrid(f, Iq1Grid(), {InOrder(8, 0), Spaced(3, Field(32), 4)}, less, {-7, -9, 1, -1, 9, 7});
  return f;
}

//===- Two of each four pairs -------------------------------------------------------------===//

Format Int4Sparse() {
  Format f{"int4-sparse", 64, 22};
  f.scale = f.Half("d", 0);
  const Expression mask = f.Add("mask", kUnsigned, 8, {InOrder(4, 2)});
  f.code = Expression::Masked(f.Add("q", kUnsigned, 2, {InOrder(4, 6)}) - 8, mask);
  return f;
}

// The high digit is stored plus 8, as int4-sparse's codes are.
Format Int6Bridge() {
  Format f{"int6-bridge", 64, 30};
  f.scale = f.Half("d", 0);
  const Expression mask = f.Add("mask", kUnsigned, 8, {InOrder(4, 2)});
  const Expression hi = f.Add("hi", kUnsigned, 2, {InOrder(4, 6)});
  const Expression lo = f.Add("lo", kUnsigned, 2, {InOrder(2, 22)});
  f.code = Expression::Masked(hi * 4 + lo - 32, mask);
  return f;
}

}  // namespace

std::vector<Format> BuiltinFormats() {
  // clang-format off
  return {Float("f32", kF32, 4), Float("f16", kF16, 2), Float("bf16", kBf16, 2),
          Q8_0(), Q4_0(), Q5_0(), Q4_K(), Q5_K(), Q6_K(), Q2_K(), Q3_K(), Q4_1(), Q5_1(),
          IQ4_NL(), IQ4_XS(), MXFP4(), NVFP4(), TQ1_0("tq1_0", 4), TQ2_0(), Q1_0(),
          Q2_0("q2_0", 64), Q2_0("pq2_0", 128), TQ1_0("ptq1_0", 2),
          IQ3_XXS(), IQ3_S(), IQ2_XXS(), IQ2_XS(), IQ2_S(), IQ1_S(), IQ1_M(), Q8_1(), Q8_K(),
          Int4Sparse(), Int6Bridge()};
  // clang-format on
}

}  // namespace lathe
