#include "runtime/engine.h"

#include <limits>
#include <stdexcept>

#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

std::vector<int64_t> Seen(int64_t ToyChunk::* field) {
  std::vector<int64_t> values;
  for (const ToyChunk& chunk : toy_chunks) values.push_back(chunk.*field);
  return values;
}

class EngineTest : public ::testing::Test {
 protected:
  void Start(const RunOptions& options = {}) {
    toy_chunks.clear();
    engine_ = Engine::Create(program_, weights_, options).value();
    sequence_ = engine_->NewSequence();
  }
  absl::Status Step(const Tokens& tokens, int64_t wanted = 1) {
    return engine_->Step({{{sequence_, tokens, wanted}}}, nullptr);
  }

  ScratchFolder folder_;
  Program program_ = ToyProgram();
  WeightSources weights_ = ToyWeights(folder_);
  std::unique_ptr<Engine> engine_;
  SequenceId sequence_ = 0;
};

TEST_F(EngineTest, RaggedBatchGivesTheSameLogitsHoweverItIsScheduled) {
  const std::vector<Tokens> texts = {SomeTokens(130), {5}, SomeTokens(9, 1), {}, SomeTokens(64, 2)};
  const std::vector<int64_t> wanted = {130, 1, 0, 0, 3};
  for (const int threads : {1, 2, 3}) {
    for (const int chunk : {1, 2, 3, 7, 512}) {
      Start({.threads = threads, .chunk = chunk});
      std::vector<Extension> batch;
      std::vector<std::pair<size_t, int64_t>> expected, received;
      for (size_t i = 0; i < texts.size(); ++i) {
        batch.push_back({engine_->NewSequence(), texts[i], wanted[i]});
        for (int64_t n = wanted[i]; n > 0; --n) expected.emplace_back(i, texts[i].size() - n);
      }
      ASSERT_OK(engine_->Step(batch, [&](size_t i, int64_t token, std::span<const float> row) {
        received.emplace_back(i, token);
        EXPECT_EQ(Logits(row.begin(), row.end()),
                  ToyLogits({texts[i].begin(), texts[i].begin() + token + 1}));
      }));
      EXPECT_EQ(received, expected);
      EXPECT_EQ(Feed(*engine_, batch[4].sequence, {7}).value(), ToyLogits(Join(texts[4], {7})));
    }
  }
}

TEST_F(EngineTest, BindingsScaleWithCapacityAndSpan) {
  Start({.chunk = 64});
  ASSERT_OK(Step(SomeTokens(69)));
  EXPECT_THAT(Seen(&ToyChunk::rows), ElementsAre(64, 5));
  EXPECT_THAT(Seen(&ToyChunk::span), ElementsAre(64, 128));
  EXPECT_THAT(Seen(&ToyChunk::row_offset), ElementsAre(16 * 64, 16 * 8));
  EXPECT_THAT(Seen(&ToyChunk::score_offset), ElementsAre(64 * 64, 8 * 128));
  EXPECT_TRUE(toy_chunks[0].aligned && toy_chunks[1].aligned);
}

TEST_F(EngineTest, FewRowsUseDecodeAndUnwantedLogitsAreSkipped) {
  Start();
  for (const int wanted : {1, 0}) {
    ASSERT_OK(Step({1, 2}, wanted));
    ASSERT_OK(Step({1, 2, 3}, wanted));
  }
  EXPECT_THAT(Seen(&ToyChunk::decode_logits), ElementsAre(2, 0, 0, 0));
  EXPECT_THAT(Seen(&ToyChunk::prefill_logits), ElementsAre(0, 1, 0, 0));
}

TEST_F(EngineTest, AutomaticChunksBoundTheScores) {
  Start();
  ASSERT_OK(Step(SomeTokens(600)));
  EXPECT_THAT(Seen(&ToyChunk::rows), ElementsAre(512, 88));

  program_.prefill.score_bytes = 16 << 10;  // 256 MiB holds 128 rows of 128 positions.
  Start();
  ASSERT_OK(Step(SomeTokens(256)));
  EXPECT_THAT(Seen(&ToyChunk::rows), ElementsAre(128, 64, 64));
}

TEST_F(EngineTest, ChunksBoundTheLogits) {
  program_.logits_stride = toy_stride = 1 << 20;  // 32 MiB holds 8 rows.
  Start();
  ASSERT_OK(Step(SomeTokens(30), 20));
  EXPECT_THAT(Seen(&ToyChunk::rows), ElementsAre(18, 8, 4));
}

TEST_F(EngineTest, HugeContextAndChunkCostNothingUntilUsed) {
  program_.max_context = kHuge;
  program_.caches[0].bytes = (2 << 20) - 256;
  const int64_t before = ProcessMemory("VmRSS");
  Start({.context = kHuge, .chunk = kHuge});
  EXPECT_EQ(Feed(*engine_, sequence_, SomeTokens(70)).value(), ToyLogits(SomeTokens(70)));
  EXPECT_GT(engine_->footprint().Total().scratch_bytes, 0);
  EXPECT_LT(ProcessMemory("VmRSS") - before, 16 << 20);
}

TEST_F(EngineTest, ForksSharePagesUntilOneWrites) {
  for (const int length : {0, 10, 64, 100}) {
    Start();
    const Tokens prefix = SomeTokens(length);
    ASSERT_OK(Step(prefix, 0));
    const SequenceId fork = engine_->Fork(sequence_);
    toy_chunks.clear();
    EXPECT_EQ(Feed(*engine_, fork, {1}).value(), ToyLogits(Join(prefix, {1})));
    EXPECT_EQ(Feed(*engine_, sequence_, {2}).value(), ToyLogits(Join(prefix, {2})));
    EXPECT_EQ(toy_chunks[0].first_page == toy_chunks[1].first_page, length >= kPagePositions);
    engine_->Drop(sequence_);
    ASSERT_OK(Feed(*engine_, engine_->NewSequence(), SomeTokens(200, 5)).status());
    EXPECT_EQ(Feed(*engine_, fork, {3}).value(), ToyLogits(Join(prefix, {1, 3})));
  }
}

TEST_F(EngineTest, RewritingATruncatedForkLeavesTheOriginal) {
  Start();
  ASSERT_OK(Step(SomeTokens(150)));
  const SequenceId fork = engine_->Fork(sequence_);
  engine_->Truncate(fork, 500);
  EXPECT_EQ(engine_->Length(fork), 150);
  engine_->Truncate(fork, 20);
  const Tokens other = SomeTokens(90, 3);
  EXPECT_EQ(Feed(*engine_, fork, other).value(), ToyLogits(Join(SomeTokens(20), other)));
  EXPECT_EQ(Feed(*engine_, sequence_, {1}).value(), ToyLogits(Join(SomeTokens(150), {1})));
}

TEST_F(EngineTest, AWarmStepReusesPagesAndAllocatesNothing) {
  Start({.threads = 2});
  const Tokens next = {1};
  toy_chunks.reserve(100);
  int64_t allocations = 0;
  for (int round = 0; round < 2; ++round) {
    const Tokens prompt = SomeTokens(200 - 70 * round);  // Nor does a step of a new shape.
    engine_->Truncate(sequence_, 0);
    const int64_t before = AllocationsSoFar();
    const bool ok = Step(prompt).ok() && Step(next).ok();
    allocations = AllocationsSoFar() - before;
    ASSERT_TRUE(ok);
  }
  EXPECT_EQ(allocations, 0);
  EXPECT_EQ(toy_chunks.front().first_page, toy_chunks.back().first_page);
}

TEST_F(EngineTest, BadBatchesAreRefusedBeforeAnythingRuns) {
  Start({.context = 10});
  const Tokens one = {1};
  EXPECT_THAT(Step({1, 50}), FailsWith("token id 50 is outside the model's vocabulary of 50"));
  EXPECT_THAT(Step({-1}), FailsWith("token id -1"));
  EXPECT_THAT(Step(SomeTokens(11)), FailsWith("11 tokens do not fit the context of 10"));
  EXPECT_THAT(Step({}), FailsWith("last 1 of 0 tokens"));
  EXPECT_THAT(Step(one, -1), FailsWith("last -1 of 1 tokens"));
  EXPECT_THAT(engine_->Step({{{sequence_, one}, {sequence_, one}}}, nullptr), FailsWith("twice"));
  const SequenceId dropped = engine_->NewSequence();
  engine_->Drop(dropped);
  EXPECT_THAT(Feed(*engine_, dropped, one), FailsWith("does not exist"));
  EXPECT_THAT(Feed(*engine_, engine_->Fork(dropped), one), FailsWith("does not exist"));
  ASSERT_OK(engine_->Step({}, nullptr));
  EXPECT_TRUE(toy_chunks.empty());

  ASSERT_OK(Step(SomeTokens(10)));
  EXPECT_THAT(Step(one), FailsWith("11 tokens do not fit the context of 10"));
}

TEST_F(EngineTest, NonFiniteLogitsFailAndRollBackTheWholeBatch) {
  using Limits = std::numeric_limits<float>;
  Start({.chunk = 7});
  ASSERT_OK(Step({1, 2}));
  const SequenceId other = engine_->NewSequence();
  const Tokens good = SomeTokens(100), bad = {4, kPoisonToken};
  for (const float value : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
    poison = value;
    EXPECT_THAT(engine_->Step({{{sequence_, good}, {other, bad}}}, nullptr),
                FailsWith("logits at position 1 are NaN or infinite"));
    EXPECT_EQ(engine_->Length(other), 0);
  }
  EXPECT_EQ(Feed(*engine_, sequence_, {3}).value(), ToyLogits({1, 2, 3}));
  poison = Limits::lowest();
  ASSERT_OK(Step(bad));
}

TEST_F(EngineTest, ASinkThatThrowsRollsBack) {
  Start();
  const Tokens tokens = SomeTokens(100);
  const auto sink = [](size_t, int64_t, auto) { throw std::runtime_error("stop"); };
  EXPECT_THROW(engine_->Step({{{sequence_, tokens}}}, sink).IgnoreError(), std::runtime_error);
  EXPECT_EQ(Feed(*engine_, sequence_, {3}).value(), ToyLogits({3}));
}

TEST_F(EngineTest, RunningOutOfMemoryIsAnError) {
  program_.prefill.row_bytes = int64_t{1} << 42;
  Start();
  EXPECT_THAT(Step({1, 2, 3}), FailsWith("MiB for activations"));
  EXPECT_EQ(Feed(*engine_, sequence_, {3}).value(), ToyLogits({3}));

  program_.caches[0].bytes = (int64_t{1} << 42) - 256;
  Start();
  EXPECT_THAT(Step({1}), FailsWith("MiB for more of the KV cache"));
  EXPECT_EQ(engine_->Length(sequence_), 0);
}

TEST_F(EngineTest, FootprintRecordsItsDecisions) {
  const Footprint plan = PlanFootprint(program_, {.threads = 3}).value();
  EXPECT_EQ(plan.Total().weight_bytes, 100);
  EXPECT_EQ(plan.Total().kv_bytes, 16 * 1000);
  std::vector<std::string> choices;
  for (const Decision& decision : plan.decisions) {
    choices.push_back(decision.what + " " + decision.choice);
    EXPECT_FALSE(decision.why.empty());
  }
  EXPECT_THAT(choices, ElementsAre("threads 3", "context 1000", "chunk 512"));
}

TEST_F(EngineTest, CreateRefusesWhatCannotRun) {
  const auto create = [&](const RunOptions& options = {}) {
    return Engine::Create(program_, weights_, options).status();
  };
  EXPECT_THAT(create({.context = 1001}), FailsWith("1001 tokens is more than the 1000"));
  EXPECT_THAT(create({.context = -1}), FailsWith("-c is -1"));
  EXPECT_THAT(create({.chunk = -1}), FailsWith("--chunk is -1"));
  EXPECT_THAT(create({.threads = 100000}), FailsWith("cannot run 100000 threads"));
  weights_.slices[1].bytes = weights_.slices[1].bytes.first(49);
  EXPECT_THAT(create(), FailsWith("tensor plain has 49 bytes where the program expects 50"));
  weights_.slices.pop_back();
  EXPECT_THAT(create(), FailsWith("reads 2 tensors but was given 1"));
  program_.cpu_features.emplace_back("avx9000");
  EXPECT_THAT(create(), FailsWith("needs avx9000, which this machine"));
}

TEST_F(EngineTest, LoadingDoesNotHoldTheWeightsTwice) {
  constexpr int64_t kBytes = 100'000'000;
  AddPackedWeight(program_, kBytes / kToyRowBytes);
  weights_.slices.push_back(folder_.Map("large", std::string(kBytes, 'x')));
  ResetPeakMemory();
  const int64_t before = ProcessMemory("VmRSS");
  Start();
  const int64_t growth = ProcessMemory("VmHWM") - before;
  EXPECT_GT(growth, kBytes * 9 / 10);
  EXPECT_LT(growth, kBytes + (32 << 20));
}

}  // namespace
}  // namespace lathe
