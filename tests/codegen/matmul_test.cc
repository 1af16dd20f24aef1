// Every format, and some that only this file knows, through every target's generated code.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <sstream>

#include "codegen/cpu/target.h"
#include "runtime/devices/cpu_features.h"
#include "tests/codegen/probe_model.h"

namespace lathe {
namespace {

using enum Element;
constexpr int kWidth = ProbeModel::kWidth;
constexpr int kRows = ProbeModel::kVocabulary;

// Codes of `bits` bits in one unbroken stream, with a scale per 64.
Format Stream(const std::string& name, int bits, Element element) {
  Format f{name, 64, 2 + 8 * bits};
  f.scale = f.Half("scale", 0);
  f.code = f.Add("codes", element, 1, {{bits, [bits](int i) { return Field(2, bits, i); }}});
  return f;
}

const bool kRegistered = [] {
  Format five = Stream("five_by_64", 5, kUnsigned);
  five.code = five.code - 16;
  Format affine = Stream("three_affine", 3, kUnsigned);
  affine.offset = affine.Half("offset", affine.block_bytes);
  affine.block_bytes += 2;
  // Its three bytes of small scales pack into words of two bytes and of one.
  Format ragged{"ragged_scales", 128, 2 + 3 + 32};
  const Expression whole = ragged.Half("scale", 0);
  ragged.scale =
      whole * ragged.Add("scales", kSigned, 16, {{3, [](int g) { return Field(2, 3, g); }}});
  ragged.code = ragged.Add("codes", kUnsigned, 1, {{2, [](int i) { return Field(5, 2, i); }}}) - 1;
  return RegisterFormat(ragged).ok() && RegisterFormat(five).ok() && RegisterFormat(affine).ok() &&
         RegisterFormat(Stream("six_signed", 6, kSigned)).ok();
}();

// Random codes and modest scales. The first three rows hold only extreme codes, which is
// where 16-bit sums would overflow.
ProbeModel::Matrix RandomWeights(const Format& format) {
  std::mt19937 random(1);
  std::vector<std::byte> bytes(format.Bytes(kRows * kWidth));
  for (int64_t block = 0; block * format.block_bytes < std::ssize(bytes); ++block) {
    const int64_t row = block * format.block_values / kWidth;
    for (const Plane& plane : format.planes) {
      for (int j = 0; j < format.block_values / plane.period; ++j) {
        uint32_t bits = random();
        if (plane.integer() && plane.period <= 2 && row < 3) {
          bits = std::array<uint32_t, 3>{~0U, 0, 1U << (plane.bits - 1)}[row];
        }
        if (plane.element == kF16) bits &= 0xBBFF;  // Below 1, subnormals included.
        if (plane.element == kBf16) bits = (bits & 0x81FF) | 0x3C00;
        if (plane.element == kF32) bits = (bits & 0x81FFFFFF) | 0x3C000000;
        if (plane.element == kE8M0) bits = bits % 24 + 100;
        if (plane.element == kUnsignedE4M3 && row == 4) bits = j % 2 == 0 ? 0x7F : bits;
        if (plane.element == kTrit && plane.power(j) > 1) continue;
        for (int bit = 0; bit < plane.bits; ++bit) {
          const int at = plane.Position(j, bit);
          if (at < 0) continue;  // A parity.
          bytes[block * format.block_bytes + at / 8] |= std::byte((bits >> bit & 1) << at % 8);
        }
      }
    }
  }
  return {&format, bytes};
}

// Integers that reach 127 in every run, so that rounding to int8 loses nothing.
std::vector<float> ExactInputs() {
  std::mt19937 random(2);
  std::vector<float> inputs(kRows * kWidth);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    inputs[i] = i % 16 == 5 ? 127 : static_cast<float>(random() % 255) - 127;
    if (i < 2 * kWidth) inputs[i] = i < kWidth ? 127 : -127;
  }
  return inputs;
}

// `input_error` is the relative error of rounding the inputs. The rest is that of kWidth f32 sums.
void ExpectProducts(const std::vector<float>& logits, const std::vector<float>& inputs,
                    const std::vector<float>& weights, double input_error) {
  ASSERT_EQ(logits.size(), kRows * kRows);
  for (int row = 0; row < kRows; ++row) {
    const float* x = &inputs[row * kWidth];
    const double rms = std::sqrt(std::inner_product(x, x + kWidth, x, 0.0) / kWidth);
    for (int column = 0; column < kRows; ++column) {
      double exact = 0;
      double magnitudes = 0;
      for (int k = 0; k < kWidth; ++k) {
        const double product = x[k] / rms * weights[column * kWidth + k];
        exact += product;
        magnitudes += std::abs(product);
      }
      ASSERT_NEAR(logits[row * kRows + column], exact,
                  (kWidth * 0x1p-24 + input_error) * magnitudes)
          << "row " << row << ", column " << column;
    }
  }
}

std::string Function(const std::string& assembly, const std::string& name) {
  const size_t begin = assembly.find("\n" + name + ":");
  if (begin == std::string::npos) return "no function " + name;
  return assembly.substr(begin, assembly.find(".Lfunc_end", begin) - begin);
}

// With the target's own instructions, if this CPU has them.
CompileOptions Best(const std::string& target) {
  return {.target = target, .emulate = !HostLacks(cpu::FindTarget(target)->features).empty()};
}

// As in symbols and in the names of tests.
std::string Identifier(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

class FormatTest : public testing::TestWithParam<std::string> {
 protected:
  void ExpectRightStreamedAndTiled(const std::string& target) const {
    const bool to_bf16 = format_.name == "bf16" && cpu::FindTarget(target)->dots_bfloat_pairs();
    const std::vector<float> tiled = model_.Logits(Best(target), kRows);
    ExpectProducts(tiled, inputs_, decoded_, to_bf16 ? 0x1p-8 : 0);
    for (const int rows : {1, 4}) EXPECT_EQ(model_.Logits(Best(target), rows), tiled) << rows;
  }

  const Format& format_ = *FindFormat(GetParam());
  const ProbeModel::Matrix weights_ = RandomWeights(format_);
  const std::vector<float> decoded_ = format_.Decode(weights_.bytes);
  const std::vector<float> inputs_ = ExactInputs();
  const ProbeModel model_{ProbeModel::Floats(inputs_), weights_};
};

// A format for each kind of plane and expression also takes the paths that cost more to compile.
class SampleFormatTest : public FormatTest {};

TEST_P(FormatTest, TheGeneratedDecoderEqualsTheReferenceExactly) {
  const ProbeModel::Matrix floats = ProbeModel::Floats(decoded_);
  EXPECT_EQ(ProbeModel(weights_, weights_).Logits({.optimize = false}, kRows),
            ProbeModel(floats, floats).Logits({.optimize = false}, kRows));
}

TEST_P(FormatTest, Avx2IsRight) { ExpectRightStreamedAndTiled("x86-64-v3"); }

TEST_P(FormatTest, Avx512IsRight) { ExpectRightStreamedAndTiled("x86-64-v4-vnni"); }

// A matrix unit rounds both the inputs and the weights to f16.
TEST_P(FormatTest, AGpuIsRightInBothPhases) {
  const CompileOptions options = {.head = "logits"};
  ExpectProducts(model_.GpuLogits(options, "cuda:sm_80", false), inputs_, decoded_, 2 * 0x1p-11);
  ExpectProducts(model_.GpuLogits(options, "cuda:sm_80", true), inputs_, decoded_, 0);
}

TEST_P(SampleFormatTest, ThePlainTwinIsRight) {
  ExpectProducts(model_.Logits({.optimize = false}, kRows), inputs_, decoded_, 0);
}

TEST_P(SampleFormatTest, TheBaselineTargetIsRight) { ExpectRightStreamedAndTiled("x86-64"); }

TEST_P(SampleFormatTest, TheLesserVnniTargetsAreRight) {
  for (const char* target : {"x86-64-v3-vnni", "x86-64-v4-int8"}) {
    ExpectProducts(model_.Logits(Best(target), kRows), inputs_, decoded_, 0);
  }
}

TEST_P(SampleFormatTest, ArmsSignedBytesAreRight) {
  ExpectProducts(model_.Logits(Best("aarch64-dotprod"), kRows), inputs_, decoded_, 0);
}

// Emulated lookups are slow to compile, and are those of the baseline target.
TEST_P(SampleFormatTest, EmulationGivesTheSameBits) {
  const bool looks_up = format_.code.kind() == Expression::Kind::kLookup;
  for (const char* target : {"x86-64-v3", "x86-64-v4-vnni"}) {
    EXPECT_EQ(model_.Logits({.target = target, .emulate = true}, kRows),
              model_.Logits(Best(target), kRows))
        << target;
    if (looks_up) break;
  }
}

TEST_P(SampleFormatTest, PrefillInF32IsRight) {
  ExpectProducts(model_.Logits({.prefill_mode = "cpu-f32"}, kRows), inputs_, decoded_, 0);
}

// What is new to an emitter is a codebook's table, and a mask's selects.
class VulkanFormatTest : public FormatTest {};

TEST_P(VulkanFormatTest, IsRight) {
  ExpectProducts(model_.GpuLogits({.head = "logits"}, "vulkan:dot", true), inputs_, decoded_, 0);
}

INSTANTIATE_TEST_SUITE_P(Some, VulkanFormatTest, testing::Values("iq1_m", "int4-sparse"),
                         [](const auto& test) { return Identifier(test.param); });

TEST_P(SampleFormatTest, InnerLoopsUseTheDotInstructions) {
  const auto expect = [&](const std::string& target, const std::string& instruction) {
    const std::string assembly = model_.Assembly(target);
    if (Best(target).emulate) EXPECT_TRUE(model_.Links(target)) << target;
    const std::string layout =
        Identifier(format_.name) + "x" + std::to_string(cpu::FindTarget(target)->panel());
    int loops = 0;
    std::istringstream lines(assembly);
    for (std::string line; std::getline(lines, line);) {
      if ((line.starts_with("stream_") || line.starts_with("tile")) &&
          line.ends_with("_" + layout + ":")) {
        line.pop_back();
        EXPECT_THAT(Function(assembly, line), testing::ContainsRegex(instruction)) << line;
        ++loops;
      }
    }
    EXPECT_GE(loops, 2) << target;
  };
  const bool quantized = format_.quantized();
  expect("x86-64-v3", quantized ? "vpmaddubsw[^\n]*ymm" : "vfmadd[^\n]*ymm");
  expect("x86-64-v4-vnni", quantized                ? "vpdpbusd[^\n]*zmm"
                           : format_.name == "bf16" ? "vdpbf16ps[^\n]*zmm"
                                                    : "vfmadd[^\n]*zmm");
}

TEST_P(SampleFormatTest, Avx2NeitherGathersNorGrowsItsStackInLoops) {
  const std::string assembly = model_.Assembly("x86-64-v3");
  EXPECT_FALSE(testing::Value(assembly, testing::HasSubstr("vpgather")));
  EXPECT_FALSE(
      testing::Value(assembly, testing::ContainsRegex("movq\t%r([^b]|bx)[a-z0-9]*, %rsp")));
}

std::vector<std::string> FormatNames() {
  std::vector<std::string> names;
  for (const Format* format : AllFormats()) names.push_back(format->name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, FormatTest, testing::ValuesIn(FormatNames()),
                         [](const auto& test) { return Identifier(test.param); });

INSTANTIATE_TEST_SUITE_P(Some, SampleFormatTest,
                         testing::Values("bf16", "q8_0", "q4_k", "nvfp4", "tq1_0", "iq2_xs",
                                         "int6-bridge"),
                         [](const auto& test) { return Identifier(test.param); });

TEST(OwnFormats, AreAmongThoseTested) {
  EXPECT_TRUE(kRegistered);
  EXPECT_THAT(FormatNames(),
              testing::IsSupersetOf({"five_by_64", "three_affine", "six_signed", "q6_k"}));
}

}  // namespace
}  // namespace lathe
