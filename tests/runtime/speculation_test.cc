// Tentative steps, ports, and engines that share devices. The toy gains a state that only its rows'
// inputs can rebuild, and launches that overwrite those inputs.
#include <array>
#include <bit>

#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"
#include "tests/runtime/toy_experts.h"

namespace lathe {
namespace {

using Floats = std::vector<float>;
using Pages = std::byte* const* const*;

constexpr int64_t kStride = 64;
constexpr int64_t kMebibyte = 1 << 20;

int64_t summed_rows = 0;
int64_t folded_rows = 0;

float& At(void* rows, int64_t row) { return static_cast<float*>(rows)[row * kStride / 4]; }
float Next(float state, float input) { return static_cast<int>(3 * state + input) % 1009; }

void Sum(void* const* arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  At(arguments[2], row) = static_cast<const int32_t*>(arguments[0])[row] + At(arguments[1], row);
  ++summed_rows;
}

void Fold(void* const* arguments, int64_t row, void*, int64_t, int64_t span, Pages pages) {
  using enum TableEntry;
  const auto entry = [&](TableEntry e) { return pages[row][span / kPagePositions + int(e)]; };
  const auto state = [&](TableEntry e) {
    return reinterpret_cast<float*>(entry(e) + std::bit_cast<int64_t>(arguments[1]));
  };
  float value = *state(kStateBefore);
  for (int64_t i = std::bit_cast<int64_t>(entry(kFirstRow)); i <= row; ++i) {
    value = Next(value, At(arguments[0], i));
  }
  At(arguments[2], row) = value;
  if (row + 1 == std::bit_cast<int64_t>(entry(kEndRow))) *state(kStateAfter) = value;
  ++folded_rows;
}

void Overwrite(void* const* arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  At(arguments[0], row) = 500;
}

// The sums are made on the head's device and folded on the layer's. It taps the state after each
// row, and then the row's feature.
void AddFold(Program& program) {
  using enum Binding::Kind;
  CacheRegion& state = program.caches.emplace_back(program.caches[0]);
  state.pool = Pool::kState;
  for (Phase* phase : {&program.prefill, &program.decode, &program.greedy}) {
    std::vector<Launch>& launches = phase->launches;
    const int64_t layer = program.kernels[launches.front().kernel].device;
    const int64_t head = program.kernels[launches.back().kernel].device;
    const auto add = [&](int64_t device, CpuKernel function, const std::vector<Binding>& bindings) {
      const Stage stage = device > 0 ? FakeStage("toy", function) : JumpTo(function, program);
      program.kernels.push_back({"fold", {stage}, device});
      const Launch launch = {std::ssize(program.kernels) - 1, false, bindings};
      return launches.insert(launches.end() - 1, launch);
    };
    const int64_t features = phase->row_bytes;
    const int64_t sums = features + kStride;
    const int64_t states = sums + kStride;
    phase->row_bytes = states + kStride;
    add(head, Sum, {{kTokens}, {kRows, features}, {kRows, sums, 1, kStride}});
    const auto fold = add(layer, Fold, {{kRows, sums}, {kCache, 1}, {kRows, states, 1, kStride}});
    if (layer != head) fold->transfers = {{head, sums, kStride}};
    add(layer, Overwrite, {{kRows, sums, 1, kStride}});
    phase->features = {{head, features, kStride, 1}};
    phase->taps = {{layer, states, kStride, 1}, {head, features, kStride, 1}};
  }
}

class SpeculationTest : public ::testing::Test {
 protected:
  void Start(const ToyPlacement& placement, RunOptions options = {}, const Budget& budget = {}) {
    engine_.reset();
    weights_ = ToyWeights(folder_);
    program_ = PlacedToyProgram(placement, weights_);
    program_.phases_differ = !program_.gpus.empty();
    if (options.expert_slots > 0) AddToyExperts(program_, weights_, folder_);
    AddFold(program_);
    options.threads = std::max(options.threads, 1);
    engine_ =
        Engine::Create(program_, weights_, options, FakeGpus({gpus_.data(), program_.gpus.size()}),
                       CompileCache(""), budget)
            .value();
  }

  float StateOf(SequenceId sequence) {
    return engine_->StateMagnitudes(sequence).value()[0].largest;
  }

  // Each round has a prompt's rows, two blocks of drafts and a plain token between them.
  void Speculate() {
    std::array<SequenceId, 4> ids;
    for (SequenceId& id : ids) id = engine_->NewSequence();
    std::array<Tokens, 4> texts;
    std::array<float, 4> states = {};
    for (int round = 0; round < 40; ++round) {
      const std::array counts = {1 + round % 7, 1 + round % 13, 1, 2 + round % 5};
      std::array<Tokens, 4> added;
      std::array<Floats, 4> features, taps;
      std::vector<Extension> batch;
      for (int i = 0; i < 4; ++i) {
        added[i] = SomeTokens(counts[i], round + i);
        for (int row = 0; row < counts[i] - round % 2; ++row) features[i].push_back(round + row);
        taps[i].resize(2 * counts[i]);
        batch.push_back({ids[i], added[i], i == 0 ? 0 : counts[i], /*generated=*/i > 0,
                         /*tentative=*/i % 2 == 1, /*whole=*/false, features[i], taps[i]});
      }
      const auto check = [&](size_t i, int64_t row, std::span<const float> logits) {
        EXPECT_EQ(Logits(logits.begin(), logits.end()),
                  ToyLogits(Join(texts[i], {added[i].begin(), added[i].begin() + row + 1})));
      };
      ASSERT_OK(round % 3 ? engine_->Step(batch, check) : engine_->StepGreedily(batch, nullptr));
      for (int i = 3; i >= 0; --i) {
        const int kept = i % 2 ? (round * 5 + i) / 3 % (counts[i] + 1) : counts[i];
        summed_rows = folded_rows = 0;
        if (i % 2) ASSERT_OK(engine_->Commit(ids[i], kept));
        EXPECT_EQ(summed_rows, 0);
        EXPECT_EQ(folded_rows, kept == counts[i] ? 0 : kept);
        features[i].resize(counts[i]);
        float state = states[i];
        for (int row = 0; row < counts[i]; ++row) {
          state = Next(state, added[i][row] + features[i][row]);
          ASSERT_EQ(taps[i][2 * row], state);
          ASSERT_EQ(taps[i][2 * row + 1], features[i][row]);
          if (row < kept) states[i] = state, texts[i].push_back(added[i][row]);
        }
        ASSERT_EQ(engine_->Length(ids[i]), std::ssize(texts[i]));
        ASSERT_EQ(StateOf(ids[i]), states[i]) << "round " << round << ", sequence " << i;
      }
    }
  }

  ScratchFolder folder_;
  std::array<GpuBench, 2> gpus_;
  Program program_;
  WeightSources weights_;
  std::unique_ptr<Engine> engine_;
};

TEST_F(SpeculationTest, CommitRunsOnlyTheStatesLaunchesOverTheKeptRows) {
  for (const ToyPlacement placement :
       {ToyPlacement{0, 0, 0, 0}, {1, 1, 1, 1}, {1, 1, 0, 0}, {1, 0, 0, 1}, {1, 2, 2, 1}}) {
    for (const RunOptions& options : {RunOptions(), {.chunk = 3}, {.expert_slots = 2}}) {
      Start(placement, options);
      ASSERT_NO_FATAL_FAILURE(Speculate());
    }
  }
}

TEST_F(SpeculationTest, AForkKeepsWhatTheOriginalTakesBack) {
  Start({0, 0, 0, 0});
  const Tokens block = {1, 2, 3};
  const SequenceId sequence = engine_->NewSequence();
  ASSERT_OK(engine_->Step({{{sequence, block, 3, true, /*tentative=*/true}}}, nullptr));
  std::vector<SequenceId> forks;
  for (int i = 0; i < 50; ++i) forks.push_back(engine_->Fork(sequence));
  engine_->Snapshot(sequence);
  ASSERT_OK(engine_->Commit(sequence, 2));
  EXPECT_EQ(StateOf(sequence), 5);
  EXPECT_EQ(StateOf(forks[0]), 18);
  EXPECT_EQ(Feed(*engine_, sequence, {7}).value(), ToyLogits({1, 2, 7}));
  EXPECT_EQ(Feed(*engine_, forks[0], {7}).value(), ToyLogits({1, 2, 3, 7}));
}

TEST_F(SpeculationTest, RefusesWhatDoesNotFitTheStep) {
  Start({0, 0, 0, 0});
  const Tokens block = {1, 2, 3};
  const SequenceId sequence = engine_->NewSequence();
  const auto verify = [&] { return engine_->Step({{{sequence, block, 3, true, true}}}, nullptr); };
  const auto is_over = FailsWith("has no tentative tokens");
  EXPECT_THAT(engine_->Commit(sequence, 0), is_over);
  ASSERT_OK(verify());
  EXPECT_THAT(engine_->Commit(sequence, 4), FailsWith("cannot keep 4 of 3"));
  ASSERT_OK(engine_->Commit(sequence, 2));
  EXPECT_THAT(engine_->Commit(sequence, 1), is_over);
  ASSERT_OK(verify());
  ASSERT_OK(Feed(*engine_, engine_->NewSequence(), {1}).status());
  EXPECT_THAT(engine_->Commit(sequence, 1), is_over);
  EXPECT_EQ(engine_->Length(sequence), 5);
  ASSERT_OK(verify());
  engine_->Truncate(sequence, 6);
  EXPECT_THAT(engine_->Commit(sequence, 0), is_over);

  Floats floats(4);
  EXPECT_THAT(
      engine_->Step({{{.sequence = sequence, .tokens = block, .features = floats}}}, nullptr),
      FailsWith("4 features do not fit 3 tokens"));
  EXPECT_THAT(engine_->Step({{{.sequence = sequence, .tokens = block, .taps = floats}}}, nullptr),
              FailsWith("room for 4 tapped values"));
}

TEST_F(SpeculationTest, ACommitThatFailsKeepsNothing) {
  Start({1, 1, 1, 1});
  const SequenceId sequence = engine_->NewSequence();
  ASSERT_OK(Feed(*engine_, sequence, {4}).status());
  const Tokens block = SomeTokens(5);
  ASSERT_OK(engine_->Step({{{sequence, block, 5, true, true}}}, nullptr));
  gpus_[0].fault = [left = 2](const std::string& call) mutable {
    return call == "Launch" && --left == 0 ? absl::InternalError("hiccup") : absl::OkStatus();
  };
  EXPECT_THAT(engine_->Commit(sequence, 4), FailsWith("hiccup"));
  EXPECT_EQ(StateOf(sequence), 4);
  EXPECT_EQ(Feed(*engine_, sequence, {7}).value(), ToyLogits({4, 7}));
}

TEST_F(SpeculationTest, ARoundOnAGpuCopiesNothingAndReusesItsRecordings) {
  Start({1, 1, 1, 1});
  const SequenceId sequence = engine_->NewSequence();
  const Tokens block = {1, 2};
  for (int round = 0; round < 4; ++round) {
    gpus_[0].Forget();
    ASSERT_OK(engine_->Step({{{sequence, block, 2, true, true}}}, nullptr));
    ASSERT_OK(engine_->Commit(sequence, 1));
  }
  EXPECT_EQ(gpus_[0].calls["Launch"], 2);
  for (const char* call : {"Copy", "Record", "Allocate"})
    EXPECT_EQ(gpus_[0].calls[call], 0) << call;
}

TEST_F(SpeculationTest, AWholeBlockLiesInOneChunkOfPrefill) {
  Start({0, 0, 0, 0}, {.chunk = 4});
  const Tokens eight = SomeTokens(8);
  const Tokens two = SomeTokens(2);
  toy_chunks.clear();
  ASSERT_OK(engine_->Step({{{engine_->NewSequence(), eight, 6, false, false, /*whole=*/true},
                            {engine_->NewSequence(), two, 2, true, false, /*whole=*/true}}},
                          nullptr));
  ASSERT_EQ(toy_chunks.size(), 3U);
  EXPECT_EQ(toy_chunks[1].prefill_logits, 6);
  EXPECT_EQ(toy_chunks[2].prefill_logits, 2);
}

TEST_F(SpeculationTest, ADrafterSharesDevicesThreadsAndWeights) {
  Start({1, 1, 0, 0}, {.threads = 3, .context = 300});
  WeightSources sources = ToyWeights(folder_);
  const Program drafter = PlacedToyProgram({0, 0, 1, 1}, sources);
  sources.borrowed = CommonWeights(drafter, program_);
  ASSERT_EQ(sources.borrowed.size(), 4U);
  sources.borrowed.erase(0);
  for (const auto& [own, lent] : sources.borrowed) sources.slices[own] = {};

  const int64_t threads = ProcessMemory("Threads");
  gpus_[0].Forget();
  auto beside = Engine::CreateBeside(*engine_, drafter, sources, CompileCache("")).value();
  EXPECT_EQ(ProcessMemory("Threads"), threads);
  EXPECT_EQ(gpus_[0].uploaded, 0);
  EXPECT_EQ(beside->footprint().Total().weight_bytes, drafter.weights[0].bytes);
  EXPECT_EQ(beside->footprint().context, 300);

  const SequenceId ours = engine_->NewSequence();
  const SequenceId theirs = beside->NewSequence();
  ASSERT_OK(engine_->Step({{{ours, Tokens{1, 2, 3}, 3, true, true}}}, nullptr));
  EXPECT_EQ(Feed(*beside, theirs, SomeTokens(9)).value(), ToyLogits(SomeTokens(9)));
  EXPECT_EQ(Feed(*beside, theirs, {5}).value(), ToyLogits(Join(SomeTokens(9), {5})));
  ASSERT_OK(engine_->Commit(ours, 2));
  beside.reset();
  EXPECT_EQ(Feed(*engine_, ours, {7}).value(), ToyLogits({1, 2, 7}));

  sources.borrowed[1] = 0;
  EXPECT_THAT(Engine::CreateBeside(*engine_, drafter, sources), FailsWith("borrows a weight"));
  const Program wider = PlacedToyProgram({1, 1, 2, 2}, sources = ToyWeights(folder_));
  EXPECT_THAT(Engine::CreateBeside(*engine_, wider, sources), FailsWith("for the same devices"));
}

TEST_F(SpeculationTest, TheBudgetHoldsTheDrafterAndTheJournal) {
  WeightSources sources = ToyWeights(folder_);
  Program drafter = ToyProgram();
  drafter.caches[0].bytes = 2 * kMebibyte;
  constexpr int64_t kRows = 3 * kMebibyte;
  AddPackedWeight(drafter, kRows);
  sources.slices.push_back(folder_.Map("large", std::string(kRows * kToyRowBytes, 'x')));
  const Budget budget = {.tentative_rows = 8, .drafter = &drafter};

  Start({0, 0, 0, 0});
  const Footprint alone = engine_->footprint();
  const Footprint both = PlanFootprint(program_, {.threads = 1}, budget).value();
  EXPECT_EQ(both.Total().scratch_bytes - alone.Total().scratch_bytes, 8 * kStride);
  EXPECT_GE(both.Total().draft_bytes, (30 + 16 * 2) * kMebibyte);
  EXPECT_THAT(PlanFootprint(program_, {.threads = 1, .memory = alone.sums.least_bytes}, budget),
              FailsWith("the least that works"));

  Start({0, 0, 0, 0}, {.memory = both.sums.least_bytes}, budget);
  const auto beside = Engine::CreateBeside(*engine_, drafter, sources).value();
  EXPECT_EQ(beside->footprint().Total().bytes(), engine_->footprint().Total().draft_bytes);
  const Tokens full = SomeTokens(1000);
  ASSERT_OK(Feed(*engine_, engine_->NewSequence(), full).status());
  ASSERT_OK(Feed(*beside, beside->NewSequence(), full).status());
  absl::Status status;
  for (int i = 0; i < 5; ++i) status.Update(Feed(*beside, beside->NewSequence(), full).status());
  EXPECT_THAT(status, FailsWith("out of memory"));
}

}  // namespace
}  // namespace lathe
