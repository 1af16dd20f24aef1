// Uses only the public headers, as a program that embeds lathe would.
#include "lathe/model.h"

#include <gtest/gtest.h>

#include "tests/api/tiny_model.h"

namespace lathe {
namespace {

struct Variant {
  std::string family;
  CompileOptions compile;
};

class SameBits : public testing::TestWithParam<Variant> {
 protected:
  Model model_ = LoadTiny({.compile = GetParam().compile}, GetParam().family);
};

INSTANTIATE_TEST_SUITE_P(
    , SameBits,
    testing::ValuesIn(std::vector<Variant>{
        {"llama"},
        {"llama", {.optimize = false}},
        {"llama", {.quantize = "q8_0"}},
        {"llama", {.kv = "q8"}},
        {"llama", {.target = "x86-64-v3", .emulate = true, .quantize = "q4_0"}},
        {"llama", {.target = "x86-64-v4-vnni", .emulate = true, .quantize = "q4_0"}},
        {"ring"},
        {"ring", {.optimize = false}},
        {"shared"},
        {"mixture"},
        {"recurrent"},
        {"recurrent", {.optimize = false}},
        {"latent"}}));

TEST_P(SameBits, AloneOrInRaggedBatches) {
  // How many tokens each of three sequences takes in each step: few rows run on the decode phase,
  // and many on the prefill phase. They cross the pages' borders at different times.
  const std::vector<std::vector<size_t>> steps = {{1, 1, 0},  {61, 5, 130}, {1, 1, 1}, {1, 0, 1},
                                                  {1, 70, 1}, {2, 1, 1},    {0, 0, 1}, {3, 3, 3}};
  const Tokens tokens[] = {RandomTokens(200), RandomTokens(201), RandomTokens(202)};
  Sequence sequences[] = {model_.NewSequence(), model_.NewSequence(), model_.NewSequence()};
  for (size_t step = 0; step < steps.size(); ++step) {
    std::vector<StepInput> batch;
    for (size_t i = 0; i < 3; ++i) {
      const size_t count = steps[step][i];
      const size_t wanted[] = {count, 1, step % 3};
      batch.push_back({&sequences[i], std::span(tokens[i]).subspan(sequences[i].length(), count),
                       static_cast<int64_t>(std::min(count, wanted[i]))});
    }
    const auto logits = model_.Step(batch).value();
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(BitsOf(logits[i]) == Alone(model_, sequences[i].tokens(), batch[i].logit_rows))
          << "step " << step << ", sequence " << i;
    }
  }
}

TEST_P(SameBits, AfterFork) {
  for (const int shared : {1, 64, 70}) {
    Sequence original = model_.NewSequence();
    Extend(model_, original, RandomTokens(shared));
    Sequence fork = original.Fork();
    for (const int count : {1, 66}) {
      const Tokens first = RandomTokens(count);
      const Tokens second = RandomTokens(count + 1);
      const auto logits =
          model_.Step({{{&original, first, count}, {&fork, second, count + 1}}}).value();
      EXPECT_TRUE(BitsOf(logits[0]) == Alone(model_, original.tokens(), count)) << shared;
      EXPECT_TRUE(BitsOf(logits[1]) == Alone(model_, fork.tokens(), count + 1)) << shared;
    }
  }
}

TEST_P(SameBits, AfterTruncate) {
  Sequence original = model_.NewSequence();
  Extend(model_, original, RandomTokens(150));
  for (const int kept : {149, 128, 65, 3, 0}) {
    Sequence fork = original.Fork();
    fork.Truncate(kept);
    ASSERT_EQ(fork.length(), kept);
    const Bits logits = Extend(model_, fork, RandomTokens(2));
    EXPECT_TRUE(logits == Alone(model_, fork.tokens(), 2)) << kept;
  }
  const Bits logits = Extend(model_, original, RandomTokens(1));
  EXPECT_TRUE(logits == Alone(model_, original.tokens(), 1));
}

TEST_P(SameBits, AfterSnapshots) {
  Sequence sequence = model_.NewSequence();
  for (const int count : {70, 30, 28, 1, 40}) {
    Extend(model_, sequence, RandomTokens(count));
    ASSERT_EQ(model_.Snapshot(sequence), absl::OkStatus());
  }
  for (const int kept : {169, 128, 110, 100, 69}) {
    sequence.Truncate(kept);
    for (const int count : {1, 80}) {
      const Bits logits = Extend(model_, sequence, RandomTokens(count));
      EXPECT_TRUE(logits == Alone(model_, sequence.tokens(), count)) << kept;
    }
  }
}

TEST_P(SameBits, FromAnArtifact) {
  const fs::path path = Folder() + "/tiny.lathe";
  ASSERT_EQ(Compile(Folder(GetParam().family), path, {.compile = GetParam().compile}),
            absl::OkStatus());
  Model opened = Model::Open(path, {.threads = 3, .chunk = 7}).value();
  EXPECT_TRUE(Alone(opened, RandomTokens(80), 80) == Alone(model_, RandomTokens(80), 80));
}

TEST(Sequences, OutliveTheirModel) {
  std::optional<Model> model = LoadTiny();
  Sequence sequence = model->NewSequence();
  Extend(*model, sequence, RandomTokens(5));
  model.reset();
  Sequence fork = sequence.Fork();
  fork.Truncate(2);
  EXPECT_EQ(sequence.length(), 5);
  EXPECT_EQ(fork.length(), 2);
  EXPECT_FALSE(LoadTiny().Step({{{&sequence, RandomTokens(1)}}}).ok());
}

TEST(Sequences, SurviveMoves) {
  Model model = LoadTiny();
  Sequence source = model.NewSequence();
  Extend(model, source, RandomTokens(5));
  Sequence target = model.NewSequence();
  target = std::move(source);
  source = model.NewSequence();
  Model moved = std::move(model);
  const Bits logits = Extend(moved, target, target.tokens());
  ASSERT_EQ(target.length(), 10);
  EXPECT_TRUE(logits == Alone(moved, target.tokens(), 5));
}

TEST(Step, ChangesNothingAfterAnError) {
  Model model = LoadTiny();
  Model other = LoadTiny();
  Sequence good = model.NewSequence();
  Sequence bad = model.NewSequence();
  Sequence foreign = other.NewSequence();
  const Tokens three = RandomTokens(3);
  const Tokens too_many = RandomTokens(kContext + 1);
  const Tokens unknown = {kVocabulary};
  for (const StepInput& input : std::vector<StepInput>{{nullptr, three},
                                                       {&foreign, three},
                                                       {&good, three},
                                                       {&bad, three, 4},
                                                       {&bad, three, -1},
                                                       {&bad, too_many},
                                                       {&bad, unknown}}) {
    EXPECT_FALSE(model.Step({{{&good, three}, input}}).ok());
    EXPECT_EQ(good.length() + bad.length(), 0);
  }
  EXPECT_TRUE(Extend(model, good, three) == Alone(model, three, 3));
}

const GenerateOptions kSampled = {.max_tokens = 12,
                                  .temperature = 1,
                                  .repetition_penalty = 1.3,
                                  .seed = 5,
                                  .end_tokens = Tokens()};

TEST(Generate, StreamsEachTokenUntilCancelled) {
  Model model = LoadTiny();
  const Reply whole = model.Generate(RandomTokens(9), kSampled).value();
  EXPECT_EQ(whole.finish_reason, FinishReason::kLength);
  EXPECT_EQ(whole.prefill_tokens, 9);
  EXPECT_EQ(whole.decode_tokens, 11);
  Tokens seen;
  const auto take_four = [&](int32_t token, std::string_view) {
    seen.push_back(token);
    return seen.size() < 4;
  };
  const Reply cut = model.Generate(RandomTokens(9), kSampled, take_four).value();
  EXPECT_EQ(cut.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(cut.tokens, seen);
  EXPECT_EQ(seen, Tokens(whole.tokens.begin(), whole.tokens.begin() + 4));
}

TEST(Generate, ReusesTheCommonPrefixAndAppliesNoTokenTwice) {
  Model model = LoadTiny();
  Sequence cache = model.NewSequence();
  GenerateOptions cached = kSampled;
  cached.sequence = &cache;
  Tokens prompt = RandomTokens(70);
  const auto computed = [&] {
    const Reply reply = model.Generate(prompt, cached).value();
    EXPECT_EQ(reply.tokens, model.Generate(prompt, kSampled).value().tokens);
    return reply.prefill_tokens;
  };
  EXPECT_EQ(computed(), 70);
  EXPECT_EQ(computed(), 1);
  prompt.assign(cache.tokens().begin(), cache.tokens().end());
  prompt.insert(prompt.end(), {1, 2, 3});
  EXPECT_EQ(computed(), 3);
  prompt[10] ^= 1;
  EXPECT_EQ(computed(), std::ssize(prompt) - 10);
}

TEST(Generate, ReplaysFromTheNearestSnapshot) {
  for (const char* family : {"ring", "recurrent"}) {
    Model model = LoadTiny({}, family);
    Sequence cache = model.NewSequence();
    GenerateOptions plain = kSampled;
    plain.max_tokens = 90;  // Enough to leave the prompt behind the window.
    GenerateOptions cached = plain;
    cached.sequence = &cache;
    Tokens prompt = RandomTokens(150);
    const auto computed = [&] {
      const Reply reply = model.Generate(prompt, cached).value();
      EXPECT_EQ(reply.tokens, model.Generate(prompt, plain).value().tokens) << family;
      return reply.prefill_tokens;
    };
    EXPECT_EQ(computed(), 150);
    EXPECT_EQ(computed(), 8);
    prompt[146] ^= 1;  // As when a template drops the opening of a thought.
    EXPECT_EQ(computed(), 8);
    prompt[70] ^= 1;
    EXPECT_EQ(computed(), 150);
    prompt[70] ^= 2;  // A prompt has branched here before.
    EXPECT_EQ(computed(), 80);
    prompt.assign(cache.tokens().begin(), cache.tokens().end());
    prompt.insert(prompt.end(), {1, 2, 3});
    EXPECT_EQ(computed(), 3);
  }
}

TEST(StateMagnitudes, FollowTheSequence) {
  Model model = LoadTiny({}, "recurrent");
  const auto largest = [&](Sequence& sequence) {
    const auto magnitudes = model.StateMagnitudes(sequence).value();
    std::vector<float> values;
    for (const auto& [name, value] : magnitudes) {
      EXPECT_TRUE(name.starts_with("blk.0.")) << name;
      values.push_back(value);
    }
    return values;
  };
  Sequence sequence = model.NewSequence();
  EXPECT_EQ(largest(sequence), std::vector<float>(2));  // The convolution's, and the rule's.
  Extend(model, sequence, RandomTokens(9));
  const std::vector<float> early = largest(sequence);
  EXPECT_GT(std::ranges::min(early), 0);
  for (const int count : {30, 1}) Extend(model, sequence, RandomTokens(count));
  EXPECT_NE(largest(sequence), early);
  sequence.Truncate(9);
  EXPECT_EQ(largest(sequence), early);

  Model llama = LoadTiny();
  Sequence other = llama.NewSequence();
  EXPECT_TRUE(llama.StateMagnitudes(other).value().empty());
  EXPECT_FALSE(llama.StateMagnitudes(sequence).ok());
  EXPECT_FALSE(llama.Snapshot(sequence).ok());
}

TEST(Generate, RefusesWhatItCannotDo) {
  Model model = LoadTiny();
  EXPECT_FALSE(model.Generate({}).ok());
  EXPECT_TRUE(absl::IsOutOfRange(model.Generate(RandomTokens(kContext + 1)).status()));
  EXPECT_FALSE(model.Generate(RandomTokens(1), {.max_tokens = -1}).ok());
  EXPECT_FALSE(model.Generate(RandomTokens(1), {.top_p = 2}).ok());
  EXPECT_FALSE(model.Generate(RandomTokens(1), {.stop_strings = {"needs a tokenizer"}}).ok());
  EXPECT_FALSE(model.Tokenize("text").ok());
}

TEST(Compiler, PrintsIrAndRefusesBadOptions) {
  EXPECT_NE(PrintIr(Folder(), "Graph").value().find("graph."), std::string::npos);
  EXPECT_FALSE(PrintIr(Folder(), "sass").ok());
  EXPECT_FALSE(Load(Folder(), {.compile = {.kv = "q3"}}).ok());
  EXPECT_FALSE(Load(Folder(), {.run = {.threads = -1}}).ok());
  EXPECT_FALSE(Model::Open(Folder() + "/config.json").ok());
}

}  // namespace
}  // namespace lathe
