// Fetches, waves, sweeps and guesses, on the toy with two layers of experts.
#include <array>
#include <stdexcept>

#include "lathe/telemetry.h"
#include "runtime/profile.h"
#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"
#include "tests/runtime/toy_experts.h"

namespace lathe {
namespace {

constexpr int64_t kAllExperts = kToyExpertLayers * kToyExperts;
constexpr ToyPlacement kOnCpu = {0, 0, 0, 0};

RunOptions Streamed() { return {.expert_slots = 2, .pilot = "off"}; }

class LockstepTest : public ::testing::Test {
 protected:
  void Start(RunOptions options, const ToyPlacement& placement = kOnCpu) {
    engine_.reset();
    WeightSources weights = ToyWeights(folder_);
    Program program = PlacedToyProgram(placement, weights);
    AddToyExperts(program, weights, folder_);
    program.max_context = 6000;
    options.threads = 1;
    engine_ = Engine::Create(program, weights, options,
                             FakeGpus({gpus_.data(), program.gpus.size()}), CompileCache(""))
                  .value();
    sequence_ = engine_->NewSequence();
    text_.clear();
    toy_expert_counts = {};
    for (GpuBench& gpu : gpus_) gpu.Forget();
  }

  void Extend(int64_t count) {
    const Tokens added = SomeTokens(count, static_cast<int>(text_.size()));
    text_ = Join(text_, added);
    const absl::StatusOr<Logits> logits = Feed(*engine_, sequence_, added);
    ASSERT_OK(logits.status());
    EXPECT_EQ(*logits, ToyLogits(text_));
  }

  // How many experts the layers have asked for since the last call.
  int64_t Fetched() {
    const ExpertTelemetry counts = engine_->DrainTelemetry().experts.value();
    return counts.hits + counts.misses;
  }

  ScratchFolder folder_;
  std::array<GpuBench, 2> gpus_;
  std::unique_ptr<Engine> engine_;
  SequenceId sequence_ = 0;
  Tokens text_;
};

TEST_F(LockstepTest, EachRowMeetsEachOfItsExpertsOnceOnAnyDevices) {
  for (const ToyPlacement placement : {kOnCpu, {1, 1, 1, 1}, {1, 0, 0, 1}, {1, 1, 2, 2}}) {
    for (const int64_t slots : {0, 2, 3, 8}) {
      Start({.expert_slots = slots}, placement);
      for (const int64_t count : {1100, 1, 2, 1, 9}) Extend(count);
      EXPECT_EQ(toy_expert_counts.products, std::ssize(text_) * kToyExpertLayers * kToyExpertsUsed);
    }
  }
}

TEST_F(LockstepTest, APromptReadsEachExpertOnce) {
  Start(Streamed());
  Extend(3 * 512 + 1);  // On its own, the last chunk would run decode.
  EXPECT_EQ(engine_->DrainTelemetry().experts->misses, kAllExperts);
  EXPECT_EQ(Fetched(), 0);
}

TEST_F(LockstepTest, TheBudgetOrAChunkThatWasAskedForEndsASweep) {
  Start(Streamed());
  Extend(engine_->footprint().sweep_rows + 100);
  EXPECT_EQ(Fetched(), 2 * kAllExperts);

  Start({.chunk = 128, .expert_slots = 2});
  Extend(3 * 128);
  EXPECT_EQ(Fetched(), 3 * kAllExperts);
}

TEST_F(LockstepTest, EveryChunkOfASweepGivesItsLogitsInOrder) {
  for (const ToyPlacement placement : {kOnCpu, {1, 1, 1, 1}}) {
    Start(Streamed(), placement);
    const std::array texts = {SomeTokens(700, 1), SomeTokens(600, 2)};
    std::vector<std::pair<size_t, int64_t>> seen;
    const auto check = [&](size_t i, int64_t token, std::span<const float> row) {
      const Tokens history(texts[i].begin(), texts[i].begin() + token + 1);
      EXPECT_EQ(Logits(row.begin(), row.end()), ToyLogits(history));
      seen.emplace_back(i, token);
    };
    ASSERT_OK(engine_->Step({{{sequence_, texts[0], 300}, {engine_->NewSequence(), texts[1], 2}}},
                            check));
    EXPECT_EQ(seen.size(), 302U);
    EXPECT_TRUE(std::ranges::is_sorted(seen));
    EXPECT_EQ(Fetched(), kAllExperts);
  }
}

TEST_F(LockstepTest, ResidentExpertsDoNotCutAGpusRecording) {
  Start({}, {1, 1, 1, 1});
  Extend(1);
  gpus_[0].Forget();
  Extend(1);
  const std::map<std::string, int> once = {
      {"Upload", 1}, {"Launch", 1}, {"Download", 1}, {"Wait", 1}};
  EXPECT_EQ(gpus_[0].calls, once);
  EXPECT_EQ(toy_expert_counts.guessed_rows, 0);
  EXPECT_FALSE(engine_->DrainTelemetry().experts);
}

TEST_F(LockstepTest, WavesReuseTheirRecording) {
  Start(Streamed(), {1, 1, 1, 1});
  Extend(1100);
  // For each of three chunks: the two loops, and what lies before, between and after them.
  EXPECT_EQ(gpus_[0].calls["Record"], 3 * 5);
  EXPECT_GE(gpus_[0].calls["Launch"], 3 * (3 + kAllExperts / 2));
}

TEST_F(LockstepTest, AFaultAnywhereInASweepLeavesTheSequenceAsItWas) {
  for (const std::string method : {"Launch", "Upload", "Download", "Wait"}) {
    Start(Streamed(), {1, 1, 1, 1});
    Extend(70);
    int faults = 0;
    for (bool failed = true; failed; ++faults) {
      int calls = 0;
      gpus_[0].fault = [&](const std::string& call) {
        return call == method && calls++ == faults ? absl::InternalError("planted")
                                                   : absl::OkStatus();
      };
      const absl::StatusOr<Logits> logits = Feed(*engine_, sequence_, SomeTokens(520));
      gpus_[0].fault = nullptr;
      failed = !logits.ok();
      if (failed) {
        ASSERT_THAT(logits, FailsWith("planted"));
        ASSERT_EQ(engine_->Length(sequence_), 70);
      } else {
        EXPECT_LE(calls, faults) << "a fault was overlooked";
        EXPECT_EQ(*logits, ToyLogits(Join(text_, SomeTokens(520))));
      }
    }
    EXPECT_GT(faults, 3) << method;
  }
}

TEST_F(LockstepTest, ASinkThatThrowsLeavesTheEngineUsable) {
  Start(Streamed());
  const Tokens tokens = SomeTokens(1100);
  const auto refuse = [](size_t, int64_t, std::span<const float>) {
    throw std::runtime_error("no");
  };
  EXPECT_THROW(engine_->Step({{{sequence_, tokens, 1000}}}, refuse).IgnoreError(),
               std::runtime_error);
  Extend(600);
}

TEST_F(LockstepTest, GuessesAreScoredWhetherOrNotExpertsAreStreamed) {
  for (const ToyPlacement placement : {kOnCpu, {1, 1, 1, 1}}) {
    for (const int64_t slots : {0, 2}) {
      Start({.expert_slots = slots, .pilot = "measure", .pilot_max_rows = 1000}, placement);
      for (const int64_t count : {600, 1, 1}) Extend(count);
      const PilotScore score = engine_->DrainTelemetry().pilot.value().forms.at(0).overall;
      EXPECT_EQ(score.rows, 602);
      EXPECT_THAT(score.rank_hits, testing::ElementsAre(602, 0));
      EXPECT_GT(score.predictor_seconds, 0);
    }
  }
}

TEST_F(LockstepTest, AWideStepLaunchesNoGuess) {
  Start({.expert_slots = 4, .pilot = "hint"}, {1, 1, 1, 1});
  Extend(9);
  EXPECT_EQ(toy_expert_counts.guessed_rows, 0);
  Extend(8);
  EXPECT_EQ(toy_expert_counts.guessed_rows, 8);
}

TEST_F(LockstepTest, AWatcherSeesEachLaunchOnceAndWhole) {
  Start({.expert_slots = 2, .pilot = "measure", .pilot_max_rows = 100});
  std::vector<int64_t> products;
  engine_->set_watcher([&](const WatchedLaunch&, absl::FunctionRef<absl::Status()> run) {
    toy_expert_counts.products = 0;
    absl::Status status = run();
    products.push_back(toy_expert_counts.products);
    return status;
  });
  Extend(50);
  EXPECT_THAT(products, testing::ElementsAre(0, 0, 100, 0, 0, 100, 0, 0));
}

TEST_F(LockstepTest, AProfileCountsALoopOnce) {
  Start(Streamed());
  Profile profile;
  engine_->set_profile(&profile);
  Extend(50);
  const Phase& phase = engine_->program().prefill;
  const KernelProfile& loop = profile.kernels[phase.launches[phase.fetches[0].first].kernel];
  EXPECT_EQ(loop.launches, 1);
  EXPECT_GE(loop.stages[0].tasks, 50 * kToyExperts / 2);
  EXPECT_TRUE(profile.outside.contains("expert reads"));
}

TEST_F(LockstepTest, EvidenceFindsAKernelThatDoesNotSkipAbsentExperts) {
  const auto fallbacks = [&] {
    return std::ranges::count(engine_->evidence(), true, &Decision::fallback);
  };
  Start(Streamed(), {1, 1, 1, 1});
  EXPECT_EQ(fallbacks(), 0);
  EXPECT_EQ(Fetched(), 0);

  toy_experts_overwrite = true;
  Start(Streamed(), {1, 1, 1, 1});
  EXPECT_GE(fallbacks(), kToyExpertLayers);
  Extend(50);
  toy_experts_overwrite = false;
}

}  // namespace
}  // namespace lathe
