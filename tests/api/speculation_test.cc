// Drafts change no token, whatever they are, on any kind of model and back end, alone or in a
// batch.
#include <gmock/gmock.h>

#include <limits>
#include <set>

#include "api/model/model_state.h"
#include "support/status.h"
#include "tests/api/stand_in.h"

namespace lathe {
namespace {

using testing::HasSubstr;

constexpr int64_t kPrompt = 50;  // The first rounds cross a page's end, and the window has moved.
const GenerateOptions kGreedy = {.max_tokens = 40, .temperature = 0, .end_tokens = Tokens()};
const GenerateOptions kSampled = {.max_tokens = 40,
                                  .temperature = 0.8,
                                  .top_p = 0.95,
                                  .repetition_penalty = 1.3,
                                  .seed = 7,
                                  .end_tokens = Tokens()};

// The tiny model, with a context that holds 500 more tokens.
std::string LongFolder(const std::string& family) {
  const fs::path model = Folder("long-" + family);
  if (!fs::create_directory(model)) return model;
  fs::copy(Folder(family) + "/model.safetensors", model);
  std::string config;
  std::getline(std::ifstream(Folder(family) + "/config.json"), config, '\0');
  std::ofstream(model / "config.json") << config.substr(0, config.rfind(':')) << ": 1024}";
  return model;
}

GenerateOptions WithDrafts(GenerateOptions options, std::optional<int64_t> count) {
  options.draft_tokens = count;
  return options;
}

// Knows the reply to a prompt of kPrompt tokens, and gives each token of it with this chance.
DraftCallback Oracle(Tokens reply, double accuracy) {
  return [reply = std::move(reply), accuracy, random = std::mt19937()](
             std::span<const int32_t> text, int64_t most) mutable {
    Tokens guesses;
    for (size_t at = text.size() - kPrompt; at < reply.size() && std::ssize(guesses) < most; ++at) {
      const bool right = std::bernoulli_distribution(accuracy)(random);
      guesses.push_back((reply[at] + (right ? 0 : 1 + random() % (kVocabulary - 1))) % kVocabulary);
    }
    return guesses;
  };
}

// The logits after the sequence, which read all of its state.
Bits Next(Model& model, Sequence& sequence) {
  return BitsOf(model.Step({{{&sequence, RandomTokens(1), 1, true}}}).value()[0]);
}

using Case = std::tuple<std::string, std::string>;
class Equality : public testing::TestWithParam<Case> {};
const auto kKinds = testing::Values("llama", "ring", "recurrent", "latent", "mixture");
std::string NameOf(const testing::TestParamInfo<Case>& test) {
  return std::get<0>(test.param) + "_" + std::get<1>(test.param);
}
INSTANTIATE_TEST_SUITE_P(, Equality, testing::Combine(testing::Values("cpu", "cuda"), kKinds),
                         NameOf);
// See the slow suites in docs/testing.md.
INSTANTIATE_TEST_SUITE_P(DISABLED_Slow, Equality,
                         testing::Combine(testing::Values("vulkan", "metal"), kKinds), NameOf);

TEST_P(Equality, WithPerfectRandomAndWrongDrafts) {
  const auto& [device, family] = GetParam();
  std::optional<StandIn> gpu;
  if (device != "cpu") gpu.emplace(device);
  Model model = Load(LongFolder(family),
                     {.compile = {.quantize = "q8_0"}, .run = {.device = device}, .strict = true})
                    .value();
  ASSERT_THAT(model.info().device, testing::StartsWith(device));
  const int64_t length = gpu ? 32 : 500;
  const Tokens prompt = RandomTokens(kPrompt);
  Sequence start = model.NewSequence();
  ASSERT_EQ(model.Step({{{&start, std::span(prompt).first(kPrompt - 1), 0}}}).status(),
            absl::OkStatus());

  for (GenerateOptions options : {kGreedy, kSampled}) {
    Sequence sequence = start.Fork();
    options.max_tokens = length;
    options.sequence = &sequence;
    const Tokens expected = model.Generate(prompt, WithDrafts(options, 0)).value().tokens;
    ASSERT_EQ(std::ssize(expected), length);
    const Bits state = Next(model, sequence);

    // Nine drafts are more than a GPU decodes at once.
    for (const auto& [accuracy, drafts] : {std::pair(1.0, 9), {0.7, 4}, {0.0, gpu ? 1 : 7}}) {
      SCOPED_TRACE(testing::Message() << *options.temperature << ", accuracy " << accuracy);
      sequence = start.Fork();
      model.SetDrafter(Oracle(expected, accuracy));
      const Reply reply = model.Generate(prompt, WithDrafts(options, drafts)).value();
      EXPECT_EQ(reply.tokens, expected);
      EXPECT_EQ(ModelState::Of(model).Held(sequence), kPrompt + length - 1);  // Nothing to replay.
      EXPECT_TRUE(Next(model, sequence) == state);
      EXPECT_EQ(reply.draft.switched_off, "");
      EXPECT_EQ(1 + reply.draft.rounds + reply.draft.accepted, length);
      EXPECT_GT(reply.draft.proposed, length / 2);
      EXPECT_EQ(reply.draft.accepted == reply.draft.proposed, accuracy == 1);
      EXPECT_EQ(reply.draft.accepted == 0, accuracy == 0);
    }
  }
}

// A model, and what it says without drafts.
class Speculation : public testing::Test {
 protected:
  Reply Drafted(const GenerateOptions& options, int64_t drafts, const TokenCallback& call = {}) {
    return model_.Generate(prompt_, WithDrafts(options, drafts), call).value();
  }

  Model model_ = LoadTiny({}, "recurrent");
  const Tokens prompt_ = RandomTokens(kPrompt);
  const Tokens plain_ = model_.Generate(prompt_, kSampled).value().tokens;
};

TEST_F(Speculation, CountsEachPosition) {
  model_.SetDrafter([&](std::span<const int32_t> text, int64_t most) {
    Tokens guesses = Oracle(plain_, 1)(text, most);
    if (guesses.size() > 2) guesses[2] ^= 1;
    return guesses;
  });
  const DraftReport report = Drafted(kSampled, 3).draft;  // 1 + 13 * 3 tokens.
  EXPECT_EQ(report.drafter, "custom");
  EXPECT_EQ(report.rounds, 13);
  EXPECT_EQ(report.proposed, 12 * 3 + 2);
  EXPECT_EQ(report.accepted, 13 * 2);
  ASSERT_EQ(report.positions.size(), 3U);
  EXPECT_EQ(report.positions[1].acceptance(), 1);
  EXPECT_EQ(report.positions[2].proposed, 12);
  EXPECT_EQ(report.positions[2].accepted, 0);
  EXPECT_EQ(Drafted(kSampled, 0).draft.drafter, "");
  model_.SetDrafter(nullptr);
  EXPECT_EQ(Drafted(kSampled, 3).draft.proposed, 0);
  EXPECT_FALSE(model_.Generate(prompt_, WithDrafts(kSampled, 16)).ok());
}

TEST_F(Speculation, EndsInTheMiddleOfARoundAsPlainDecodingDoes) {
  model_.SetDrafter(Oracle(plain_, 1));
  for (const size_t length : {2, 4, 9, 10}) {
    for (const bool cancels : {false, true}) {
      const auto run = [&](int64_t drafts) {
        Sequence sequence = model_.NewSequence();
        GenerateOptions options = kSampled;
        options.sequence = &sequence;
        if (!cancels) options.end_tokens = Tokens{plain_[length - 1]};
        size_t seen = 0;
        const Reply reply =
            Drafted(options, drafts, [&](int32_t, auto) { return ++seen < length; });
        EXPECT_EQ(reply.finish_reason, cancels ? FinishReason::kCancelled : FinishReason::kStop);
        return std::tuple{reply.tokens, seen, sequence.length(), Next(model_, sequence)};
      };
      EXPECT_TRUE(run(7) == run(0)) << length << ", " << cancels;
    }
  }
}

TEST_F(Speculation, AStopStringInsideAnAcceptedBlockEndsTheReplyThere) {
  TokenizerSpec spec;
  for (int id = 0; id < kVocabulary; ++id) {
    spec.tokens.push_back({TokenizerSpec::Token::Kind::kText, Cat('[', id, ']')});
  }
  ModelState::Of(model_).text.tokenizer = Tokenizer::Create(spec).value();
  model_.SetDrafter(Oracle(plain_, 1));
  // It starts in the second round's third token, and ends in the middle of its fourth.
  const std::string stop = Cat(plain_[11], "][", plain_[12]);
  const auto run = [&](int64_t drafts) {
    Sequence sequence = model_.NewSequence();
    GenerateOptions options = kSampled;
    options.sequence = &sequence;
    options.stop_strings = {stop};
    std::string streamed;
    const Reply reply = Drafted(options, drafts, [&](int32_t, std::string_view text) {
      streamed += text;
      return true;
    });
    EXPECT_EQ(reply.tokens, Tokens(plain_.begin(), plain_.begin() + 13));
    EXPECT_EQ(reply.text, model_.Detokenize(std::span(plain_).first(11)).value() + "[");
    EXPECT_EQ(streamed, reply.text);
    EXPECT_EQ(reply.finish_reason, FinishReason::kStop);
    EXPECT_EQ(reply.stop_string, stop);
    EXPECT_EQ(reply.draft.proposed, 2 * drafts);
    EXPECT_EQ(ModelState::Of(model_).Held(sequence), kPrompt + 12);
    return Next(model_, sequence);
  };
  EXPECT_TRUE(run(7) == run(0));
}

TEST_F(Speculation, LogprobsAreTheModelsOwnWhateverSteersTheReply) {
  GenerateOptions options = kGreedy;
  options.presence_penalty = 100;
  options.logit_bias = {{7, 50}};
  options.logprobs = 3;
  model_.SetDrafter(Oracle(Drafted(options, 0).tokens, 0.7));
  const Reply reply = Drafted(options, 4);
  EXPECT_GT(reply.draft.accepted, 0);
  EXPECT_EQ(reply.tokens[0], 7);
  EXPECT_EQ(std::set(reply.tokens.begin(), reply.tokens.end()).size(), 40U);
  ASSERT_EQ(reply.logprobs.size(), 40U);

  Sequence sequence = model_.NewSequence();
  for (size_t i = 0; i < reply.tokens.size(); ++i) {
    const Tokens input = i == 0 ? prompt_ : Tokens{reply.tokens[i - 1]};
    std::vector<float> logits = model_.Step({{{&sequence, input}}}).value()[0];
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit);
    EXPECT_NEAR(reply.logprobs[i].logprob, logits[reply.tokens[i]] - std::log(sum), 1e-5);
    ASSERT_EQ(reply.logprobs[i].top.size(), 3U);
    for (const auto [token, logprob] : reply.logprobs[i].top) {
      ASSERT_EQ(token, std::ranges::max_element(logits) - logits.begin());
      EXPECT_NEAR(logprob, std::exchange(logits[token], -1e9) - std::log(sum), 1e-5);
    }
  }
}

TEST_F(Speculation, PassesOverASuppressedToken) {
  const Tokens free = Drafted(kGreedy, 0).tokens;
  ModelState::Of(model_).text.generation.suppressed_tokens = {free[3], free[20]};
  GenerateOptions from_logits = kGreedy;
  from_logits.on_logits = [](int32_t, auto) {};
  const Tokens expected = Drafted(from_logits, 0).tokens;
  EXPECT_NE(expected, free);
  EXPECT_EQ(Drafted(kGreedy, 0).tokens, expected);
  for (const Tokens& guesses : {free, expected}) {
    model_.SetDrafter(Oracle(guesses, 1));
    EXPECT_EQ(Drafted(kGreedy, 5).tokens, expected);
  }
}

// A grammar in which even and odd tokens alternate. It fails after `most` of them.
struct Alternation final : TokenFilter {
  absl::Status Apply(std::span<float> logits) override {
    if (accepted.size() == most) return absl::AbortedError("no way on");
    EXPECT_EQ(applied++, accepted.size());
    for (size_t token = 1 - accepted.size() % 2; token < logits.size(); token += 2) {
      logits[token] = -std::numeric_limits<float>::infinity();
    }
    return absl::OkStatus();
  }
  absl::Status Accept(int32_t token) override {
    accepted.push_back(token);
    return absl::OkStatus();
  }

  size_t most = 1000;
  size_t applied = 0;
  Tokens accepted;
};

TEST_F(Speculation, FiltersAndShowsOnlyCommittedTokens) {
  for (GenerateOptions options : {kGreedy, kSampled}) {
    const auto run = [&](int64_t drafts) {
      Alternation filter;
      std::vector<float> logits;
      options.filter = &filter;
      options.on_logits = [&](int32_t, std::span<const float> row) {
        logits.insert(logits.end(), row.begin(), row.end());
      };
      const Reply reply = Drafted(options, drafts);
      EXPECT_EQ(filter.accepted, reply.tokens);
      EXPECT_EQ(reply.draft.accepted > 0, drafts > 0);
      return std::pair(reply.tokens, BitsOf(logits));
    };
    const auto [tokens, logits] = run(0);
    for (size_t i = 0; i < tokens.size(); ++i) EXPECT_EQ(size_t(tokens[i] % 2), i % 2);
    Tokens text = prompt_;
    text.insert(text.end(), tokens.begin(), tokens.end() - 1);
    EXPECT_TRUE(logits == Alone(model_, text, tokens.size()));
    model_.SetDrafter(Oracle(tokens, 0.7));
    EXPECT_TRUE(run(4) == std::pair(tokens, logits));
  }
}

TEST_F(Speculation, SwitchesOffWhenTheClockSaysThatItDoesNotPay) {
  GenerateOptions options = kSampled;
  options.max_tokens = 200;
  const Tokens expected = Drafted(options, 0).tokens;
  const auto drafted = [&](double row_seconds) {
    Sequence sequence = model_.NewSequence();
    options.sequence = &sequence;
    model_.SetDrafter(Oracle(expected, 1));
    // Time passes only when the sequence grows.
    ModelState::Of(model_).speculator.set_clock([&, now = 0.0, seen = int64_t{0}]() mutable {
      const int64_t rows = sequence.length() - std::exchange(seen, sequence.length());
      return now += rows > 0 ? 1 + row_seconds * (rows - 1) : 0;
    });
    const Reply reply = model_.Generate(prompt_, options).value();
    EXPECT_EQ(reply.tokens, expected);
    return reply.draft.proposed;
  };
  EXPECT_GT(drafted(0.05), 160);
  EXPECT_LT(drafted(2), 20);
}

TEST_F(Speculation, SwitchesOffADrafterOfAnotherVocabulary) {
  model_.SetDrafter([](auto, int64_t) { return Tokens{1, kVocabulary}; });
  const Reply reply = Drafted(kSampled, 2);
  EXPECT_EQ(reply.tokens, plain_);
  EXPECT_THAT(reply.draft.switched_off, HasSubstr("outside the model's vocabulary of 200"));
  EXPECT_EQ(model_.info().decisions.back().why, reply.draft.switched_off);
}

TEST(DraftModel, ThatIsTheTargetDrawsTheSameNoiseAndIsAlwaysRight) {
  for (const char* family : {"llama", "ring", "recurrent"}) {
    Model model = LoadTiny({.run = {.draft = "model:" + Folder(family)}}, family);
    Sequence sequence = model.NewSequence();
    GenerateOptions options = kSampled;
    options.sequence = &sequence;
    Tokens prompt = RandomTokens(kPrompt);
    for (int turn = 0; turn < 3; ++turn) {
      const Reply reply = model.Generate(prompt, WithDrafts(options, 4)).value();
      EXPECT_EQ(reply.tokens, model.Generate(prompt, WithDrafts(kSampled, 0)).value().tokens);
      EXPECT_EQ(reply.draft.accepted, 31) << family;
      EXPECT_EQ(reply.draft.proposed, 31) << family;
      prompt.insert(prompt.end(), reply.tokens.begin(), reply.tokens.end());
      prompt[prompt.size() - 20] ^= turn;  // The second time, both must go back.
      sequence = sequence.Fork();
    }
  }
}

TEST(DraftModel, ReadsAPromptWithinEachRoundsRows) {
  for (const char* family : {"llama", "recurrent"}) {
    Model model = LoadTiny({.run = {.draft = "model:" + Folder(family)}}, family);
    const Tokens prompt = RandomTokens(190);
    Generation generation = model.Begin(prompt, WithDrafts(kSampled, 4)).value();
    Generation* const batch[] = {&generation};
    const Reply& reply = generation.reply();
    int64_t plain_rounds = 0;
    while (!generation.done()) {
      ASSERT_EQ(model.Advance(batch, {.prompt_rows = 40}), absl::OkStatus());
      if (reply.draft.proposed == 0) plain_rounds = reply.draft.rounds;
    }
    EXPECT_EQ(plain_rounds, 4);  // It reads 160 tokens in those, and the rest in the fifth.
    EXPECT_EQ(reply.draft.accepted, 28);
    EXPECT_EQ(reply.draft.proposed, 28);
    EXPECT_EQ(reply.tokens, model.Generate(prompt, WithDrafts(kSampled, 0)).value().tokens);
  }
}

TEST_F(Speculation, AReleasedSequenceIsComputedAgainWithinEachRoundsRows) {
  Sequence sequence = model_.NewSequence();
  GenerateOptions options = kSampled;
  options.sequence = &sequence;
  Generation generation = model_.Begin(prompt_, options).value();
  Generation* const batch[] = {&generation};
  while (generation.reply().tokens.size() < 9) ASSERT_EQ(model_.Advance(batch), absl::OkStatus());
  ModelState& state = ModelState::Of(model_);
  state.Release(sequence);
  for (int round = 1; !generation.done(); ++round) {
    ASSERT_EQ(model_.Advance(batch, {.prompt_rows = 16}), absl::OkStatus());
    if (round <= 3) EXPECT_EQ(state.Held(sequence), 16 * round);
  }
  EXPECT_EQ(generation.reply().tokens, plain_);
}

TEST(Batches, GiveEachTheReplyThatItHasAlone) {
  for (const auto& [family, draft] : std::map<std::string, std::string>{
           {"llama", "model:" + Folder("recurrent")}, {"ring", "ngram"}, {"recurrent", "ngram"}}) {
    Model model = LoadTiny({.run = {.draft = draft}}, family);
    std::vector<Generation> generations;
    std::vector<Tokens> expected;
    const auto advance = [&] {
      std::vector<Generation*> batch;
      for (Generation& generation : generations) batch.push_back(&generation);
      EXPECT_EQ(model.Advance(batch, {.prompt_rows = 16}), absl::OkStatus());
    };
    for (int i = 0; i < 8; ++i) {
      const Tokens prompt = RandomTokens(1 + 13 * i);
      GenerateOptions options = i % 2 ? kSampled : kGreedy;
      options.seed = i;
      expected.push_back(model.Generate(prompt, WithDrafts(options, 0)).value().tokens);
      if (i % 3 > 0) options.draft_tokens = i - 1;
      generations.push_back(model.Begin(prompt, options).value());
      for (int round = 0; round < i % 3; ++round) advance();
    }
    while (!std::ranges::all_of(generations, &Generation::done)) advance();
    int64_t proposed = 0;
    for (size_t i = 0; i < generations.size(); ++i) {
      EXPECT_EQ(generations[i].reply().tokens, expected[i]) << family << ", " << i;
      proposed += generations[i].reply().draft.proposed;
    }
    EXPECT_GT(proposed, 50);
  }
}

TEST_F(Speculation, ALongPromptDoesNotHoldUpAReply) {
  Sequence sequence = model_.NewSequence();
  Generation early = model_.Begin(RandomTokens(2), kSampled).value();
  Generation late = model_.Begin(prompt_, {.max_tokens = 1, .sequence = &sequence}).value();
  Generation* const batch[] = {&early, &late};
  for (size_t round = 1; !late.done(); ++round) {
    const int64_t before = sequence.length();
    ASSERT_EQ(model_.Advance(batch, {.prompt_rows = 10}), absl::OkStatus());
    EXPECT_LE(sequence.length() - before, 10);
    EXPECT_EQ(early.reply().tokens.size(), round);
  }
  early.Cancel();
  EXPECT_TRUE(early.done());
  EXPECT_EQ(early.reply().finish_reason, FinishReason::kCancelled);
}

TEST_F(Speculation, AFailureEndsOnlyItsOwnGeneration) {
  model_.SetDrafter([](auto text, int64_t most) { return Tokens(most, text.back()); });
  Alternation filter;
  filter.most = 5;
  GenerateOptions filtered = WithDrafts(kSampled, 3);
  filtered.filter = &filter;
  Generation good = model_.Begin(prompt_, WithDrafts(kSampled, 3)).value();
  Generation stuck = model_.Begin(prompt_, filtered).value();
  Tokens bad_prompt = RandomTokens(140);
  bad_prompt.back() = kVocabulary;
  Generation bad = model_.Begin(bad_prompt).value();
  Generation* const batch[] = {&good, &stuck, &bad};
  while (!good.done()) ASSERT_EQ(model_.Advance(batch, {.prompt_rows = 100}), absl::OkStatus());
  EXPECT_EQ(good.status(), absl::OkStatus());
  EXPECT_EQ(good.reply().tokens, plain_);
  EXPECT_EQ(good.reply().draft.switched_off, "");
  EXPECT_TRUE(absl::IsAborted(stuck.status()));
  EXPECT_EQ(stuck.reply().tokens.size(), 5U);
  EXPECT_THAT(bad.status().ToString(), HasSubstr("outside the model's vocabulary"));
}

TEST_F(Speculation, AdvanceRefusesAWrongBatch) {
  Generation mine = model_.Begin(prompt_).value();
  Generation foreign = LoadTiny().Begin(prompt_).value();
  for (Generation* other : {&mine, &foreign, static_cast<Generation*>(nullptr)}) {
    Generation* const batch[] = {&mine, other};
    EXPECT_THAT(model_.Advance(batch).ToString(), HasSubstr("entry 1 of the batch"));
  }
  EXPECT_FALSE(model_.Advance({}, {.prompt_rows = -1}).ok());
  EXPECT_FALSE(mine.done());
}

}  // namespace
}  // namespace lathe
