#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "ir/formats/format.h"
#include "ir/formats/prequantized.h"

namespace lathe {
namespace {

using enum Element;

Piece Packed(int byte, int bits) {
  return {bits, [=](int i) { return Field(byte, bits, i); }};
}

// An f16 scale, then `values` codes of `bits` bits each.
Format Simple(std::string name, int values = 32, int bits = 4) {
  Format f{std::move(name), values, 2 + values * bits / 8};
  f.scale = f.Half("d", 0);
  f.code = f.Add("q", kUnsigned, 1, {Packed(2, bits)});
  return f;
}

void ExpectRefused(const Format& format, const std::string& cause) {
  const std::string message(RegisterFormat(format).status().message());
  EXPECT_NE(message.find(cause), std::string::npos) << message;
  EXPECT_NE(message.find(format.name), std::string::npos) << message;
  EXPECT_EQ(FindFormat(format.name), nullptr);
}

TEST(RegisterFormat, MakesAFormatKnownAndDecodable) {
  const auto format = RegisterFormat(Simple("plain4"));
  ASSERT_TRUE(format.ok()) << format.status();
  EXPECT_EQ(FindFormat("plain4"), *format);

  std::vector<std::byte> block(18);
  block[1] = std::byte{0x40};  // A scale of 2.
  block[2] = std::byte{0x73};
  std::vector<float> expected(32);
  expected[0] = 6;
  expected[1] = 14;
  EXPECT_EQ((*format)->Decode(block), expected);
}

TEST(RegisterFormat, AcceptsEveryKnownDescriptionUnderANewName) {
  for (const Format* known : AllFormats()) {
    Format copy = *known;
    EXPECT_FALSE(RegisterFormat(copy).ok()) << copy.name;
    copy.name += "_copy";
    EXPECT_EQ(RegisterFormat(copy).status(), absl::OkStatus());
  }
}

TEST(RegisterFormat, AcceptsEveryPrequantizedDescription) {
  for (const auto& [name, format] : PrequantizedFormats()) {
    EXPECT_EQ(FindFormat(name), &format);
    Format copy = format;
    copy.name += "_again";
    EXPECT_EQ(RegisterFormat(copy).status(), absl::OkStatus());
  }
}

TEST(RegisterFormat, RefusesAnUnusedBit) {
  Format f = Simple("gap");
  ++f.block_bytes;
  ExpectRefused(f, "bit 144 of the block is used 0 times");
}

TEST(RegisterFormat, RefusesABitUsedTwice) {
  Format f = Simple("overlap");
  f.offset = f.Half("m", 2);
  ExpectRefused(f, "bit 16 of the block is used 2 times");
}

TEST(RegisterFormat, RefusesAPlaneOutsideTheBlock) {
  Format f = Simple("short");
  --f.block_bytes;
  ExpectRefused(f, "outside the block");
}

TEST(RegisterFormat, RefusesAPeriodThatDoesNotDivideTheBlock) {
  Format f = Simple("ragged");
  f.planes[0].period = 24;
  ExpectRefused(f, "must divide the block");
}

TEST(RegisterFormat, RefusesABlockOfTooFewWeights) {
  ExpectRefused(Simple("narrow", 16), "multiple of 32 weights");
}

TEST(RegisterFormat, RefusesCodesBeyondInt8) {
  ExpectRefused(Simple("wide", 32, 8), "between -128 and 127");
}

TEST(RegisterFormat, RefusesAScaleForTooFewWeights) {
  Format f = Simple("fine");
  f.block_bytes += 4;
  f.scale = f.scale * f.Add("s", kUnsigned, 8, {Packed(18, 8)});
  ExpectRefused(f, "multiple of 16 weights");
}

TEST(RegisterFormat, RefusesATableThatItsIndexCanLeave) {
  Format f = Simple("short_table");
  f.code = Expression::Lookup({1, 2, 3}, f.code);
  ExpectRefused(f, "one entry for each value of its index");
}

TEST(RegisterFormat, RefusesALargeTable) {
  Format f = Simple("large_table", 32, 5);
  f.code = Expression::Lookup(std::vector<int>(32), f.code);
  ExpectRefused(f, "at most 16 values");
}

TEST(RegisterFormat, RefusesACodebookWhoseIndexHasAnotherPeriod) {
  Format f = Simple("odd_codebook");
  f.code = Expression::Lookup(std::vector<int>(64), f.code, 4);
  ExpectRefused(f, "a plane of that period");
}

TEST(RegisterFormat, RefusesScatteredTrits) {
  Format f = *FindFormat("tq1_0");
  f.name = "scattered";
  f.planes[0].power = [](int i) { return i % 2 == 0 ? 1 : 3; };
  ExpectRefused(f, "must be one digit of neighbouring bytes");
}

TEST(RegisterFormat, RefusesAMaskThatIsMisplaced) {
  Format f = *FindFormat("int4-sparse");
  const Expression code = f.code;
  f.name = "misplaced";
  for (const Expression& wrong :
       {code + 1, code.kept(), Expression::Masked(code.kept(), code.mask() + 0.5),
        Expression::Masked(code.kept() + code.mask(), code.mask())}) {
    f.code = wrong;
    ExpectRefused(f, "a mask is a plane of four bits");
  }
}

TEST(KeptPairs, EveryMaskIsInOrderAndOrderedOnesStay) {
  for (int mask = 0; mask < 16; ++mask) {
    const KeptPairs pairs = KeptPairs::Of(mask);
    EXPECT_LT(pairs.first, pairs.second) << mask;
    EXPECT_EQ(pairs.mask() == mask, mask % 4 < mask / 4) << mask;
  }
}

TEST(RegisterFormat, RefusesAScaledFloat) {
  Format f = *FindFormat("f16");
  f.name = "doubled";
  f.scale = 2;
  ExpectRefused(f, "one bare value");
}

}  // namespace
}  // namespace lathe
