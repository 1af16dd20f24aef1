// Calibration's way of running a model, against the engine's.
#include "api/calibration/sweep.h"

#include <gmock/gmock.h>

#include "api/compiler/checkpoint_source.h"
#include "frontends/tensors.h"
#include "tests/api/tiny_model.h"

namespace lathe {
namespace {

Bits BitsOf(const Activations& values) {
  std::vector<float> all;
  for (int64_t row = 0; row < values.rows; ++row) {
    all.insert(all.end(), values[row].begin(), values[row].end());
  }
  return lathe::BitsOf(all);
}

// With caches that layers take over from each other, and a fork from before every launch.
TEST(Sweep, GivesTheEnginesLogitsWithEveryKindOfCache) {
  const std::vector<Window> windows = {RandomTokens(70), RandomTokens(9)};
  for (const auto& [family, settings] : kFamilies) {
    const LoadOptions options = {
        .compile = {.disabled_passes = {"fuse-prologues", "stream-experts"}}};
    Model model = LoadTiny(options, family);
    Bits expected;
    for (const Window& window : windows) {
      std::ranges::copy(Alone(model, window, window.size()), std::back_inserter(expected));
    }
    const auto sweep =
        Sweep::Create(OpenSource(Folder(family), options).value()->Compile({}, {}).value(), 1)
            .value();
    ASSERT_TRUE(sweep->AddBatch(windows).ok());
    ASSERT_TRUE(sweep->Run([&](double) { return sweep->Fork(0).status(); }).ok());
    EXPECT_GT(sweep->batches(), 10);
    for (size_t batch = 0; batch < sweep->batches(); ++batch) {
      EXPECT_TRUE(BitsOf(sweep->Logits(batch).value()) == expected) << family << " " << batch;
    }
  }
}

TEST(Sweep, RefusesAProgramThatFetchesExperts) {
  int refused = 0;
  for (const auto& [family, settings] : kFamilies) {
    CompiledModel model = OpenSource(Folder(family), {}).value()->Compile({}, {}).value();
    const bool fetches = !model.program.expert_layers.empty();
    EXPECT_EQ(Sweep::Create(std::move(model), 1).ok(), !fetches) << family;
    refused += fetches;
  }
  EXPECT_GT(refused, 0);
}

TEST(Sweep, ShowsAMatmulsInputAndSubstitutesItsWeight) {
  const LoadOptions options = {.compile = {.disabled_passes = {"fuse-prologues"}}};
  const auto sweep =
      Sweep::Create(OpenSource(Folder(), options).value()->Compile({}, {}).value(), 1).value();
  ASSERT_TRUE(sweep->AddBatch({{RandomTokens(5)}}).ok());
  Bits input;
  const auto visit = [&](double) {
    if (sweep->Weights() != std::vector<std::string>{kHeadName}) return absl::OkStatus();
    input = BitsOf(sweep->Input(0));
    std::vector<float> identity(kVocabulary * 64);
    for (int i = 0; i < 64; ++i) identity[i * 64 + i] = 1;
    return sweep->Substitute(0, kHeadName, InMemory(identity));
  };
  ASSERT_TRUE(sweep->Run(visit).ok());
  Activations logits = sweep->Logits(0).value();
  logits.width = 64;
  EXPECT_EQ(BitsOf(logits), input);
}

}  // namespace
}  // namespace lathe
