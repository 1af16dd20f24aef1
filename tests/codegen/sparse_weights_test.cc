// The sparse kernels against plain integer loops over the bytes that docs/formats.md describes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "tests/codegen/probe_model.h"

namespace lathe {
namespace {

constexpr int kWidth = ProbeModel::kWidth;
constexpr int kRows = ProbeModel::kVocabulary;
constexpr int kRms = 64;

// Every 16 have an RMS of 64 and reach 127, so neither the norm nor int8 rounds them.
std::vector<float> Inputs() {
  constexpr std::array kSizes = {2, 3, 4, 10, 21, 23, 30, 35, 42, 56, 66, 83, 95, 102, 103, 127};
  std::mt19937 random(1);
  std::vector<float> inputs;
  while (std::ssize(inputs) < kRows * kWidth) {
    const bool positive = std::ssize(inputs) < kWidth;
    for (const int size : kSizes) inputs.push_back(positive || random() % 2 == 0 ? size : -size);
    std::shuffle(inputs.end() - 16, inputs.end(), random);
  }
  return inputs;
}

struct Weights {
  ProbeModel::Matrix blocks;
  std::vector<int> values;
};

// Scales are 1, -1 or 2. The first two rows have only the extreme codes.
Weights MakeWeights(const std::string& name) {
  const bool six = name == "int6-bridge";
  std::mt19937 random(2);
  Weights weights = {{FindFormat(name), {}}, std::vector<int>(kRows * kWidth)};
  for (int first = 0; first < kRows * kWidth; first += 64) {
    std::vector<uint8_t> block(six ? 30 : 22);
    const auto put = [&](int byte, int bits, int index, int value) {
      block[byte + index * bits / 8] |= value << index * bits % 8;
    };
    const auto [scale, top_byte] =
        std::array{std::pair(1, 0x3C), std::pair(-1, 0xBC), std::pair(2, 0x40)}[random() % 3];
    block[1] = top_byte;
    for (int group = 0; group < 8; ++group) {
      std::array pairs = {0, 1, 2, 3};
      std::ranges::shuffle(pairs, random);
      std::sort(pairs.begin(), pairs.begin() + 2);
      put(2, 4, group, pairs[0] + 4 * pairs[1]);
      for (int k = 0; k < 4; ++k) {
        const int bits = first < kWidth ? 0 : first < 2 * kWidth ? 63 : random() % 64;
        const int hi = bits / 4 - 8;
        const int lo = bits % 4;
        put(6, 4, 4 * group + k, hi + 8);
        if (six) put(22, 2, 4 * group + k, lo);
        weights.values[first + 8 * group + 2 * pairs[k / 2] + k % 2] =
            scale * (six ? 4 * hi + lo : hi);
      }
    }
    for (const uint8_t byte : block) weights.blocks.bytes.push_back(std::byte{byte});
  }
  return weights;
}

void ExpectIntegers(const std::vector<float>& logits, const Weights& weights) {
  const std::vector<float> inputs = Inputs();
  ASSERT_EQ(logits.size(), kRows * kRows);
  for (int i = 0; i < kRows * kRows; ++i) {
    int sum = 0;
    for (int k = 0; k < kWidth; ++k) {
      sum +=
          static_cast<int>(inputs[i / kRows * kWidth + k]) * weights.values[i % kRows * kWidth + k];
    }
    ASSERT_EQ(logits[i] * kRms, sum) << "row " << i / kRows << ", column " << i % kRows;
  }
}

TEST(SparseWeights, TheReferenceDecoderReadsTheDocumentedBytes) {
  for (const char* name : {"int4-sparse", "int6-bridge"}) {
    const auto [blocks, values] = MakeWeights(name);
    EXPECT_EQ(blocks.format->Decode(blocks.bytes),
              std::vector<float>(values.begin(), values.end()));
  }
}

TEST(SparseWeights, TheCpuGivesTheIntegers) {
  for (const char* name : {"int4-sparse", "int6-bridge"}) {
    const Weights weights = MakeWeights(name);
    ExpectIntegers(ProbeModel(ProbeModel::Floats(Inputs()), weights.blocks).Logits({}, kRows),
                   weights);
  }
}

// Blackwell has an instruction of its own.
TEST(SparseWeights, EveryFormOnSparseTensorCoresGivesTheIntegers) {
  setenv("STAND_IN_CUDA_SM", "120", /*overwrite=*/1);
  for (const auto& [name, form, target] : {std::tuple("int4-sparse", "", "cuda:sm_80"),
                                           {"int6-bridge", "single-pass", "cuda:sm_80"},
                                           {"int6-bridge", "two-pass", "cuda:sm_80"},
                                           {"int6-bridge", "two-pass", "cuda:sm_120"}}) {
    const Weights weights = MakeWeights(name);
    const ProbeModel model(ProbeModel::Floats(Inputs()), weights.blocks);
    for (const bool generated : {false, true}) {
      SCOPED_TRACE(testing::PrintToString(std::tuple(name, form, target, generated)));
      ExpectIntegers(model.GpuLogits({.head = "logits"}, target, generated, form), weights);
    }
  }
  unsetenv("STAND_IN_CUDA_SM");
}

}  // namespace
}  // namespace lathe
