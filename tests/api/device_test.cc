// What only the API can ask of a GPU: batches of several sequences, and forks that outlive it.
#include <gmock/gmock.h>

#include "tests/api/stand_in.h"

namespace lathe {
namespace {

Model LoadOn(const RunOptions& run, const std::string& family) {
  Model model = LoadTiny(
      {.compile = {.quantize = "q8_0", .head = "logits"}, .run = run, .strict = true}, family);
  EXPECT_THAT(model.info().device, testing::StartsWith(run.device));
  return model;
}

using Pair = std::pair<std::string, std::string>;
class OnGpu : public testing::TestWithParam<Pair> {};
INSTANTIATE_TEST_SUITE_P(, OnGpu,
                         testing::Values(Pair{"cuda", "llama"}, Pair{"vulkan", "llama"},
                                         Pair{"metal", "llama"}, Pair{"cuda", "ring"},
                                         Pair{"cuda", "recurrent"}, Pair{"cuda", "latent"},
                                         Pair{"cuda", "shared"}));

TEST_P(OnGpu, NeighboursChangeNoBitInEitherPhase) {
  const auto& [api, family] = GetParam();
  const StandIn gpu(api);
  Model model = LoadOn({.device = api}, family);
  // Each sequence's tokens in each step. Negative counts are generated ones. The last step has more
  // of those than decode takes at once.
  const std::vector<std::vector<int>> steps = {
      {62, 1, 5}, {-1, 17, -1}, {-1, -1, -1}, {-2, 0, 3}, {-3, -3, -4}};
  const Tokens tokens[] = {RandomTokens(80), RandomTokens(81), RandomTokens(82)};
  Sequence batched[] = {model.NewSequence(), model.NewSequence(), model.NewSequence()};
  Sequence alone[] = {model.NewSequence(), model.NewSequence(), model.NewSequence()};
  for (size_t step = 0; step < steps.size(); ++step) {
    std::vector<StepInput> batch;
    for (size_t i = 0; i < 3; ++i) {
      const int count = std::abs(steps[step][i]);
      batch.push_back({&batched[i], std::span(tokens[i]).subspan(batched[i].length(), count),
                       step == 1 ? 0 : std::min(count, 2), steps[step][i] < 0});
    }
    const auto logits = model.Step(batch).value();
    for (size_t i = 0; i < 3; ++i) {
      alone[i] = alone[i].Fork();
      batch[i].sequence = &alone[i];
      EXPECT_TRUE(BitsOf(logits[i]) == BitsOf(model.Step({&batch[i], 1}).value()[0]))
          << "step " << step << ", sequence " << i;
    }
  }
}

TEST(Replay, GivesEachTokenItsOwnPhaseWhateverTheChunks) {
  const StandIn gpu("cuda");
  for (const char* family : {"ring", "recurrent", "latent"}) {
    Model whole = LoadOn({.device = "cuda"}, family);
    Model chunked = LoadOn({.chunk = 7, .device = "cuda"}, family);
    // Negative counts are generated tokens.
    const auto feed = [](Model& model, Sequence& sequence, std::initializer_list<int> counts) {
      Bits last;
      for (const int count : counts) {
        const Tokens tokens = RandomTokens(std::abs(count));
        last = BitsOf(model.Step({{{&sequence, tokens, 1, count < 0}}}).value()[0]);
      }
      return last;
    };
    Sequence straight = whole.NewSequence();
    const Bits expected = feed(whole, straight, {30, -3, 20, -2, -1});

    Sequence original = chunked.NewSequence();
    feed(chunked, original, {30});
    ASSERT_EQ(chunked.Snapshot(original), absl::OkStatus());
    feed(chunked, original, {-3, 20, -2, 40});
    Sequence fork = original.Fork();
    fork.Truncate(55);
    EXPECT_TRUE(feed(chunked, fork, {-1}) == expected) << family;
  }
}

TEST(LostGpu, EverySequenceGoesOnOnTheCpu) {
  const StandIn gpu("cuda");
  LoadOptions options = {.compile = {.quantize = "q8_0", .head = "logits"}};
  ASSERT_EQ(LoadTiny(options).info().device, "cuda:0");  // The checks' launches are now cached.
  setenv("STAND_IN_CUDA_FAULT", "fail:cuGraphLaunch:2:719", 1);
  std::vector<std::string> notices;
  options.on_later_notice = [&](std::string_view line) { notices.emplace_back(line); };
  Model model = LoadTiny(options);
  const Tokens tokens = RandomTokens(6);
  Sequence first = model.NewSequence();
  Extend(model, first, tokens);
  Sequence second = first.Fork();
  ASSERT_EQ(model.info().device, "cuda:0");

  const Bits after_loss = Extend(model, first, tokens);
  EXPECT_EQ(model.info().device, "cpu");
  EXPECT_THAT(notices, testing::Contains(testing::HasSubstr("falling back from cuda:0")));
  EXPECT_TRUE(after_loss == Alone(model, first.tokens(), 6));
  Sequence third = second.Fork();
  second.Truncate(2);
  for (Sequence* sequence : {&second, &third}) {
    const Bits logits = Extend(model, *sequence, tokens);
    EXPECT_TRUE(logits == Alone(model, sequence->tokens(), 6));
  }
}

}  // namespace
}  // namespace lathe
