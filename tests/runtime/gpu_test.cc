// The engine on several devices.
#include <array>
#include <random>

#include "runtime/devices/cpu_device.h"
#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

constexpr int64_t kLogitBytes = 256;

class GpuTest : public ::testing::Test {
 protected:
  void Place(const ToyPlacement& placement = {}) {
    engine_.reset();
    weights_ = ToyWeights(folder_);
    program_ = PlacedToyProgram(placement, weights_);
    program_.phases_differ = true;
  }
  absl::Status Start(const RunOptions& options = {.threads = 1}) {
    engine_.reset();
    ASSIGN_OR_RETURN(
        engine_, Engine::Create(program_, weights_, options,
                                FakeGpus({gpus_.data(), program_.gpus.size()}), CompileCache("")));
    sequence_ = engine_->NewSequence();
    text_.clear();
    toy_chunks.clear();
    return absl::OkStatus();
  }
  // Expects the right logits, and leaves only this step in the counts.
  void Extend(const Tokens& tokens, bool generated) {
    gpu_.Forget();
    text_ = Join(text_, tokens);
    EXPECT_EQ(Feed(*engine_, sequence_, tokens, generated).value(), ToyLogits(text_));
  }
  absl::StatusOr<Tokens> Choose(const Tokens& tokens, bool generated) {
    Tokens choices;
    RETURN_IF_ERROR(
        engine_->StepGreedily({{{sequence_, tokens, std::ssize(tokens), generated}}},
                              [&](size_t, int64_t, int32_t choice) { choices.push_back(choice); }));
    return choices;
  }

  ScratchFolder folder_;
  std::array<GpuBench, 2> gpus_;
  GpuBench& gpu_ = gpus_[0];
  Program program_;
  WeightSources weights_;
  std::unique_ptr<Engine> engine_;
  SequenceId sequence_ = 0;
  Tokens text_;
};

TEST_F(GpuTest, ADecodeStepIsOneUploadOneLaunchAndOneDownload) {
  Place();
  ASSERT_OK(Start());
  Extend(SomeTokens(70), false);
  Extend({1}, true);
  Extend({2}, true);
  EXPECT_THAT(gpu_.calls, ElementsAre(Pair("Download", 1), Pair("Launch", 1), Pair("Upload", 1),
                                      Pair("Wait", 1)));
  EXPECT_LT(gpu_.uploaded, 512);
  EXPECT_EQ(gpu_.downloaded, kLogitBytes);

  gpu_.Forget();
  EXPECT_THAT(Choose({3}, true).value(), ElementsAre(ToyChoice(Join(text_, {3}))));
  EXPECT_EQ(gpu_.calls["Launch"], 1);
  EXPECT_EQ(gpu_.downloaded, 4);
}

TEST_F(GpuTest, RecordingsAreKeptPerShapeAndBounded) {
  Place();
  ASSERT_OK(Start());
  Extend(SomeTokens(60), false);
  for (int rows = 1; rows < 60; ++rows) {
    engine_->Truncate(sequence_, 0);
    text_.clear();
    Extend(SomeTokens(rows), false);
    EXPECT_EQ(gpu_.calls["Record"], 1);
    Extend({1}, true);
    EXPECT_EQ(gpu_.calls["Record"], rows == 1);
  }
  EXPECT_EQ(gpu_.recordings, 32);
  Extend(SomeTokens(300), false);  // The arenas move.
  EXPECT_EQ(gpu_.recordings, 1);
}

TEST_F(GpuTest, ASplitModelTransfersOnlyItsRows) {
  Place({1, 0, 1, 0});
  ASSERT_OK(Start());
  Extend(SomeTokens(9), false);
  EXPECT_EQ(gpu_.downloaded, 9 * 4);
  Extend({1}, true);
  EXPECT_EQ(gpu_.downloaded, 4);
  gpu_.Forget();
  ASSERT_OK(engine_->Step({{{sequence_, SomeTokens(3), 0, true}}}, nullptr));
  EXPECT_EQ(gpu_.downloaded, 0);
}

TEST_F(GpuTest, OnlyStalePagesAreHandedOver) {
  Place({1, 1, 0, 0});
  ASSERT_OK(Start());
  Extend(SomeTokens(200), false);
  EXPECT_EQ(gpu_.downloaded, kLogitBytes);
  Extend({1}, true);
  EXPECT_EQ(gpu_.downloaded, 4 * kToyCacheBytes);
  Extend(SomeTokens(60), true);  // Into a fifth page.
  EXPECT_EQ(gpu_.downloaded + gpu_.uploaded, 0);
  Extend({2}, false);
  EXPECT_EQ(gpu_.calls["Upload"], 2 + 1);  // Two pages, and the inputs.
  Extend({3}, false);
  EXPECT_EQ(gpu_.calls["Upload"], 1);
  Extend({4}, true);
  EXPECT_EQ(gpu_.downloaded, kToyCacheBytes);
}

// Ragged, mixed batches among forks and truncations, and a fault in every tenth step or so.
TEST_F(GpuTest, EveryPlacementKeepsEverySequenceRight) {
  for (const ToyPlacement placement :
       {ToyPlacement{}, {0, 0, 1, 1}, {1, 1, 0, 0}, {0, 1, 0, 1}, {2, 1, 1, 2}, {2, 2, 1, 0}}) {
    for (const bool phases_differ : {false, true}) {
      Place(placement);
      program_.phases_differ = phases_differ;
      ASSERT_OK(Start({.threads = 1, .chunk = 50}));
      std::mt19937 random(placement.prefill_layer);
      int64_t calls_to_fault = -1;
      gpu_.fault = [&](const std::string&) {
        return calls_to_fault-- == 0 ? absl::InternalError("injected") : absl::OkStatus();
      };
      std::vector<SequenceId> ids = {sequence_, engine_->NewSequence(), engine_->NewSequence()};
      std::vector<Tokens> texts(3);
      int faults = 0;
      for (int round = 0; round < 60; ++round) {
        const size_t a = random() % 3, b = (a + 1) % 3;
        if (random() % 3 == 0) {
          engine_->Drop(std::exchange(ids[a], engine_->Fork(ids[b])));
          texts[a] = texts[b];
        }
        if (random() % 3 == 0 || texts[b].size() > 200) {
          texts[b].resize(random() % (texts[b].size() + 1));
          engine_->Truncate(ids[b], std::ssize(texts[b]));
        }
        std::vector<Tokens> added(3);
        std::vector<Extension> batch;
        for (size_t i = 0; i < 3; ++i) {
          const bool generated = random() % 2;
          added[i] = SomeTokens(random() % (generated || round % 2 ? 3 : 70), round);
          batch.push_back({ids[i], added[i], std::min<int64_t>(2, added[i].size()), generated});
        }
        calls_to_fault = random() % 5 == 0 ? static_cast<int64_t>(random() % 12) : -1;
        const absl::Status status = engine_->Step(batch, [&](size_t i, int64_t token, auto row) {
          EXPECT_EQ(Logits(row.begin(), row.end()),
                    ToyLogits(Join(texts[i], {added[i].begin(), added[i].begin() + token + 1})));
        });
        if (!status.ok()) EXPECT_THAT(status, FailsWith("vulkan:0 (Fake): injected"));
        faults += !status.ok();
        for (size_t i = 0; i < 3; ++i) {
          if (status.ok()) texts[i] = Join(texts[i], added[i]);
          ASSERT_EQ(engine_->Length(ids[i]), std::ssize(texts[i]));
        }
      }
      EXPECT_GT(faults, 0);
      gpu_.fault = nullptr;
    }
  }
}

TEST_F(GpuTest, TheCallerChoosesThePhaseWhereTheyDiffer) {
  Place();
  ASSERT_OK(Start());
  const Tokens one = {1}, three = {1, 2, 3};
  ASSERT_OK(engine_->Step({{{sequence_, one, 1, false},
                            {engine_->NewSequence(), three, 3, true},
                            {engine_->NewSequence(), one, 1, true},
                            {engine_->NewSequence(), three, 2, false}}},
                          nullptr));
  std::vector<std::pair<int64_t, int64_t>> logits;
  for (const ToyChunk& chunk : toy_chunks) {
    logits.emplace_back(chunk.prefill_logits, chunk.decode_logits);
  }
  EXPECT_THAT(logits, ElementsAre(Pair(1, 0), Pair(0, 2), Pair(0, 2), Pair(2, 0)));
}

TEST_F(GpuTest, GreedyStepsUseTheFusedHeadOnlyInDecode) {
  constexpr int32_t kLargest = kToyVocabulary - 1;
  for (const int64_t device : {0, 1}) {
    Place({device, device, device, device});
    ASSERT_OK(Start());
    EXPECT_THAT(Choose({1, 2}, false).value(), ElementsAre(kLargest, kLargest));
    EXPECT_THAT(Choose({3, 4}, true).value(),
                ElementsAre(ToyChoice({1, 2, 3}), ToyChoice({1, 2, 3, 4})));
    poison = NAN;
    for (const bool generated : {false, true}) {
      EXPECT_THAT(Choose({5, kPoisonToken}, generated).status(),
                  FailsWith("logits at position 5 are NaN or infinite"));
      EXPECT_EQ(engine_->Length(sequence_), 4);
    }
    program_.greedy = {};
    ASSERT_OK(Start());
    EXPECT_THAT(Choose({3}, true).value(), ElementsAre(kLargest));
  }
}

TEST_F(GpuTest, AReusedPageIsZero) {
  Place();
  ASSERT_OK(Start());
  Extend(Tokens(64, 7), false);
  engine_->Truncate(sequence_, 0);
  text_.clear();
  Extend({7}, false);
  ASSERT_EQ(toy_chunks[0].first_page, toy_chunks[1].first_page);
  const std::byte* page = toy_chunks[1].first_page;
  EXPECT_EQ(std::count(page, page + 1000, std::byte{0}), 999);
}

TEST_F(GpuTest, AnyCallMayFailAndTheErrorKeepsItsCode) {
  Place({1, 1, 0, 1});
  for (const auto code : {absl::StatusCode::kResourceExhausted, absl::StatusCode::kUnavailable}) {
    for (int64_t first_fault = 0;; ++first_fault) {
      int64_t calls = 0;
      gpu_.fault = [&](const std::string&) {
        return calls++ < first_fault ? absl::OkStatus() : absl::Status(code, "injected");
      };
      absl::Status status = Start();
      if (status.ok()) status = engine_->Step({{{sequence_, SomeTokens(70), 0}}}, nullptr);
      if (status.ok()) status = Feed(*engine_, sequence_, {1}, true).status();
      if (calls <= first_fault) {
        ASSERT_OK(status);
        EXPECT_GT(first_fault, 20);
        break;
      }
      EXPECT_EQ(status.code(), code);
      EXPECT_THAT(status, FailsWith("vulkan:0 (Fake): injected"));
    }
  }
}

TEST_F(GpuTest, AllocationsStayWithinTheDevicesLimit) {
  Place();
  gpu_.info.max_allocation = 100'000;
  program_.caches[0].bytes = 40'000;
  for (const char* name : {"a", "b", "c"}) {
    AddPackedWeight(program_, 4001);
    program_.weights.back().device = 1;
    weights_.slices.push_back(folder_.Map(name, std::string(40'010, 'x')));
  }
  ASSERT_OK(Start({.chunk = 16}));
  EXPECT_EQ(gpu_.calls["Allocate"], 2);
  Extend(SomeTokens(300), false);

  gpu_.info.max_allocation = 40'000;
  EXPECT_THAT(Start(), FailsWith("for the weights (vulkan:0 (Fake): too large); use a smaller"));
}

TEST_F(GpuTest, WeightsReachAGpuASliceAtATime) {
  constexpr int64_t kBytes = 60'000'010;
  Place();
  AddPackedWeight(program_, kBytes / kToyRowBytes);
  program_.weights.back().device = 1;
  weights_.slices.push_back(folder_.Map("large", std::string(kBytes, 'x')));
  static int64_t inverted = 0;
  program_.kernels.push_back(
      {"count",
       {FakeStage(
           "count",
           [](void* const* arguments, int64_t, void*, int64_t, int64_t, std::byte* const* const*) {
             const auto* weight = static_cast<const char*>(arguments[0]);
             inverted =
                 std::string_view(weight, kBytes + 1).find_first_not_of(static_cast<char>(~'x'));
           })},
       1});
  program_.decode.launches.push_back(
      {std::ssize(program_.kernels) - 1, false, {{Binding::Kind::kWeight, 4}}});
  ResetPeakMemory();
  const int64_t before = ProcessMemory("VmRSS");
  ASSERT_OK(Start());
  EXPECT_LT(ProcessMemory("VmHWM") - before, kBytes + (48 << 20));  // The fake's memory is ours.
  Extend({1}, true);
  EXPECT_EQ(inverted, kBytes);
}

TEST_F(GpuTest, TheFootprintIsPerDevice) {
  Place({1, 1, 1, 1});
  const Footprint plan = PlanFootprint(program_, {.threads = 1, .context = 128}).value();
  ASSERT_EQ(plan.devices.size(), 2U);
  EXPECT_EQ(plan.devices[1].weight_bytes, 100);
  EXPECT_EQ(plan.devices[1].kv_bytes, 2 * (program_.caches[0].decode.offset + kToyCacheBytes));
  EXPECT_EQ(plan.devices[1].scratch_bytes, 128 * 20 + 128 * 128 * 2 + 2 * kLogitBytes);
  EXPECT_EQ(plan.devices[0].kv_bytes, 0);
  EXPECT_EQ(plan.devices[0].scratch_bytes, 2 * kLogitBytes + kAlignment + kSlackBytes);
  EXPECT_EQ(plan.Total().weight_bytes, 200);
}

TEST_F(GpuTest, EachDeviceMustRunItsShare) {
  Place();
  program_.cpu_features = {"avx9000"};
  ASSERT_OK(Start());
  EXPECT_THAT(Engine::Create(program_, weights_, {}).status(), FailsWith("1 GPUs but was given 0"));
  program_.gpus = {"cuda:sm_90"};
  EXPECT_THAT(Start(), FailsWith("vulkan:0 (Fake) cannot run code for cuda:sm_90"));
  Place({1, 1, 1, 0});
  program_.cpu_features = {"avx9000"};
  EXPECT_THAT(CheckHost(program_, weights_), FailsWith("needs avx9000"));
}

}  // namespace
}  // namespace lathe
