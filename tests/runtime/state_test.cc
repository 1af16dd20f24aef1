// Rings and recurrent state. The toy gains stages that check both against its full cache.
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "runtime/kv_cache.h"
#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"
#include "tests/runtime/toy_experts.h"

namespace lathe {
namespace {

constexpr int64_t kWindow = 100;

// One row's view of the layer's bindings and of its sequence's table.
class ToyRow {
 public:
  ToyRow(void* const* arguments, int64_t row, int64_t span, std::byte* const* const* pages)
      : arguments_(arguments), row_(row), table_(pages[row]), pages_(span / kPagePositions) {}

  int32_t position() const { return static_cast<const int32_t*>(arguments_[1])[row_]; }
  int32_t Token(int64_t position) const { return Slot(0, 2, position); }
  int32_t& Ring(int64_t position) const { return Slot(Index(TableEntry::kRing), 7, position); }
  float& State(TableEntry entry) const { return *reinterpret_cast<float*>(At(Index(entry), 8)); }
  int64_t Number(TableEntry entry) const { return std::bit_cast<int64_t>(table_[Index(entry)]); }

 private:
  int64_t Index(TableEntry entry) const { return pages_ + static_cast<int>(entry); }
  std::byte* At(int64_t index, int binding) const {
    return table_[index] + std::bit_cast<int64_t>(arguments_[binding]);
  }
  int32_t& Slot(int64_t first, int binding, int64_t position) const {
    std::byte* page = At(first + position / kPagePositions, binding);
    return reinterpret_cast<int32_t*>(page)[position % kPagePositions];
  }

  void* const* arguments_;
  int64_t row_;
  std::byte* const* table_;
  int64_t pages_;
};

std::set<const void*> ring_pages;
std::set<const void*> states;

void WriteRing(void* const* arguments, int64_t index, void*, int64_t, int64_t span,
               std::byte* const* const* pages) {
  const ToyRow row(arguments, index, span, pages);
  row.Ring(row.position()) = row.Token(row.position()) + 1000 * row.position();
  ring_pages.insert(&row.Ring(row.position() / kPagePositions * kPagePositions));
}

void CheckRing(void* const* arguments, int64_t index, void*, int64_t, int64_t span,
               std::byte* const* const* pages) {
  const ToyRow row(arguments, index, span, pages);
  for (int64_t i = std::max<int64_t>(0, row.position() + 1 - kWindow); i <= row.position(); ++i) {
    ASSERT_EQ(row.Ring(i), row.Token(i) + 1000 * i);
  }
}

// The state is minus the sum of the tokens.
void Recur(void* const* arguments, int64_t index, void*, int64_t, int64_t span,
           std::byte* const* const* pages) {
  using enum TableEntry;
  const ToyRow row(arguments, index, span, pages);
  const int64_t first = row.position() - (index - row.Number(kFirstRow));
  float state = 0;
  for (int64_t i = 0; i <= row.position(); ++i) {
    if (i == first) ASSERT_EQ(row.State(kStateBefore), state);
    state -= row.Token(i);
  }
  if (index + 1 == row.Number(kEndRow)) row.State(kStateAfter) = state;
  states.insert({&row.State(kStateBefore), &row.State(kStateAfter)});
}

class StateTest : public ::testing::Test {
 protected:
  // With experts, chunks have 512 rows and go in sweeps. The ring may be read after them too.
  enum class Experts : uint8_t { kNone, kStreamed, kInsideRing };

  void Start(bool ring, bool state, const ToyPlacement& placement = {0, 0, 0, 0},
             Experts experts = Experts::kNone) {
    engine_.reset();
    WeightSources weights = ToyWeights(folder_);
    Program program = PlacedToyProgram(placement, weights);
    program.phases_differ = !program.gpus.empty();
    program.max_context = 5000;
    program.caches.resize(3, program.caches[0]);
    program.caches[1].pool = ring ? Pool::kRing : Pool::kPages;
    program.caches[1].window = ring ? kWindow : 0;
    program.caches[2].pool = state ? Pool::kState : Pool::kPages;
    program.caches[2].name = "sum";
    for (Phase* phase : {&program.prefill, &program.decode, &program.greedy}) {
      Launch& layer = phase->launches[0];
      for (const int64_t cache : {1, 2}) layer.bindings.push_back({Binding::Kind::kCache, cache});
      Kernel& kernel = program.kernels[layer.kernel];
      for (const CpuKernel stage : {WriteRing, CheckRing, Recur}) {
        if (!(stage == Recur ? state : ring)) continue;
        kernel.stages.push_back(kernel.device ? FakeStage("toy", stage) : JumpTo(stage, program));
      }
    }
    RunOptions options = {.threads = 1, .chunk = 50};
    if (experts != Experts::kNone) {
      AddToyExperts(program, weights, folder_);
      options = {.threads = 1, .expert_slots = 2};
    }
    if (experts == Experts::kInsideRing) {
      std::vector<Launch>& launches = program.prefill.launches;
      Launch reader = launches.front();
      Kernel kernel = program.kernels[std::exchange(reader.kernel, std::ssize(program.kernels))];
      kernel.stages = {kernel.device ? FakeStage("toy", CheckRing) : JumpTo(CheckRing, program)};
      program.kernels.push_back(kernel);
      launches.insert(launches.end() - 1, reader);
    }
    engine_ = Engine::Create(program, weights, options,
                             FakeGpus({gpus_.data(), program.gpus.size()}), CompileCache(""))
                  .value();
    sequence_ = engine_->NewSequence();
    ring_pages.clear();
    states.clear();
  }
  void Extend(int64_t count) { ASSERT_OK(Feed(*engine_, sequence_, SomeTokens(count)).status()); }
  int64_t LengthAfterTruncating(int64_t length) {
    engine_->Truncate(sequence_, length);
    return engine_->Length(sequence_);
  }

  // Steps, commits, forks, snapshots, truncations and failures at random, over three sequences.
  void Wander(int turns = 250, size_t longest_step = 250) {
    std::minstd_rand random(7);
    std::array<SequenceId, 3> ids = {sequence_, engine_->NewSequence(), engine_->NewSequence()};
    std::array<Tokens, 3> texts;
    poison = NAN;
    for (int turn = 0; turn < turns; ++turn) {
      const size_t a = random() % 3;
      const size_t b = (a + 1 + random() % 2) % 3;
      const int action = random() % 8;
      if (action == 0) {
        engine_->Drop(std::exchange(ids[a], engine_->Fork(ids[b])));
        texts[a] = texts[b];
      } else if (action == 1) {
        engine_->Snapshot(ids[a]);
      } else if (action == 2 || texts[a].size() > longest_step + 350) {
        const int64_t wish = std::ssize(texts[a]) - random() % (random() % 2 ? 3 : 300);
        engine_->Truncate(ids[a], wish);
        ASSERT_LE(engine_->Length(ids[a]), std::max<int64_t>(wish, 0));
        texts[a].resize(engine_->Length(ids[a]));
      } else {
        const bool fails = action == 3;
        std::array added = {SomeTokens(1 + random() % (random() % 2 ? 3 : longest_step), turn),
                            SomeTokens(1 + random() % 3, turn)};
        if (fails) added[1].back() = kPoisonToken;
        const std::array wholes = {Join(texts[a], added[0]), Join(texts[b], added[1])};
        const bool tentative = action == 4 || action == 5;
        const absl::Status status =
            engine_->Step({{{ids[a], added[0], 1, random() % 2 == 0, tentative},
                            {ids[b], added[1], 1, random() % 2 == 0}}},
                          [&](size_t i, int64_t, std::span<const float> row) {
                            EXPECT_EQ(Logits(row.begin(), row.end()), ToyLogits(wholes[i]));
                          });
        ASSERT_EQ(status.ok(), !fails) << status;
        if (!fails) std::tie(texts[a], texts[b]) = std::tie(wholes[0], wholes[1]);
        if (tentative) {
          const size_t kept = random() % (added[0].size() + 1);
          ASSERT_OK(engine_->Commit(ids[a], kept));
          texts[a].resize(texts[a].size() - added[0].size() + kept);
        }
      }
      for (size_t i = 0; i < 3; ++i) {
        ASSERT_EQ(engine_->Length(ids[i]), std::ssize(texts[i])) << "turn " << turn;
        const auto magnitudes = engine_->StateMagnitudes(ids[i]).value();
        for (const auto& [name, largest] : magnitudes) {
          ASSERT_EQ(largest, std::accumulate(texts[i].begin(), texts[i].end(), 0));
        }
      }
    }
  }

  ScratchFolder folder_;
  std::array<GpuBench, 2> gpus_;
  std::unique_ptr<Engine> engine_;
  SequenceId sequence_ = 0;
};

TEST_F(StateTest, EverySequenceKeepsItsOwnPastOnAnyDevices) {
  for (const ToyPlacement placement : {ToyPlacement{0, 0, 0, 0}, {1, 1, 0, 0}, {1, 1, 2, 2}}) {
    for (const auto& [ring, state] : {std::pair{true, false}, {false, true}, {true, true}}) {
      Start(ring, state, placement);
      ASSERT_NO_FATAL_FAILURE(Wander());
      // Three sequences, each with a state, the last step's and its snapshots, and one to write.
      EXPECT_LE(states.size(), (placement.prefill_layer + 1) * 3 * (3 + KvCache::kMaxSnapshots));
    }
  }
}

TEST_F(StateTest, AndSoItDoesInSweeps) {
  for (const ToyPlacement placement : {ToyPlacement{0, 0, 0, 0}, {1, 1, 0, 0}, {1, 1, 2, 2}}) {
    Start(/*ring=*/true, /*state=*/true, placement, Experts::kStreamed);
    ASSERT_NO_FATAL_FAILURE(Wander(/*turns=*/40, /*longest_step=*/2000));
  }
}

TEST_F(StateTest, ASweepNeedsOnlyTheRingAndTheStatesOfOneChunk) {
  Start(/*ring=*/true, /*state=*/true, {0, 0, 0, 0}, Experts::kStreamed);
  Extend(130);
  Extend(4800);  // Two sweeps, of which the second reads pages that it gives back.
  const int64_t page = 256 + kToyCacheBytes;
  EXPECT_LE(std::ssize(ring_pages) * page, engine_->footprint().Total().ring_bytes);
  EXPECT_LE(ring_pages.size(), 14U);  // Two windows and a chunk.
  EXPECT_EQ(states.size(), 3U);
}

TEST_F(StateTest, ARingThatALaterLayerReadsLastsThroughTheSweep) {
  Start(/*ring=*/true, /*state=*/true, {0, 0, 0, 0}, Experts::kInsideRing);
  Extend(4800);
  const int64_t page = 256 + kToyCacheBytes;
  EXPECT_LE(std::ssize(ring_pages) * page, engine_->footprint().Total().ring_bytes);
}

TEST_F(StateTest, MemoryStopsGrowing) {
  Start(/*ring=*/true, /*state=*/true);
  Extend(1000);
  EXPECT_LE(ring_pages.size(), 4U);  // The window and a chunk: 150 positions.
  for (int i = 0; i < 300; ++i) Extend(1);
  EXPECT_LE(ring_pages.size(), 4U);
  EXPECT_EQ(states.size(), 2U);
  for (int i = 0; i < 3; ++i) Extend(1000);
  EXPECT_LE(ring_pages.size(), 7U);  // And the window from before the step.
  EXPECT_EQ(states.size(), 3U);

  const Footprint::Memory memory = engine_->footprint().Total();
  const int64_t page = 256 + kToyCacheBytes;
  EXPECT_EQ(memory.ring_bytes, 7 * page);
  EXPECT_EQ(memory.state_bytes, 3 * page);
  EXPECT_EQ(memory.snapshot_bytes, (3 + 1) * page);
  EXPECT_EQ(memory.kv_bytes, (79 + 7 + 3) * page);
}

TEST_F(StateTest, ADecodeStepAllocatesNothing) {
  Start(/*ring=*/true, /*state=*/true);
  Extend(260);
  Extend(1);
  toy_chunks.reserve(toy_chunks.size() + 100);
  const Tokens next = {1};
  const int64_t before = AllocationsSoFar();
  for (int i = 0; i < 50; ++i) engine_->Step({{{sequence_, next}}}, nullptr).IgnoreError();
  EXPECT_EQ(AllocationsSoFar(), before);
  EXPECT_EQ(engine_->Length(sequence_), 311);
}

TEST_F(StateTest, AStateGoesBackToTheLastStepOrASnapshot) {
  Start(/*ring=*/false, /*state=*/true);
  Extend(30);
  engine_->Snapshot(sequence_);
  for (const int count : {20, 10}) Extend(count);
  EXPECT_EQ(LengthAfterTruncating(60), 60);
  EXPECT_EQ(LengthAfterTruncating(55), 50);
  EXPECT_EQ(LengthAfterTruncating(49), 30);
  for (const int count : {5, 5}) Extend(count);
  EXPECT_EQ(LengthAfterTruncating(30), 30);
  EXPECT_EQ(LengthAfterTruncating(29), 0);
  EXPECT_EQ(engine_->StateMagnitudes(sequence_).value().at(0).name, "sum");
}

TEST_F(StateTest, ARingGoesBackAsFarAsItHoldsTheWindow) {
  Start(/*ring=*/true, /*state=*/false);
  Extend(150);
  EXPECT_EQ(LengthAfterTruncating(10), 10);
  Extend(290);
  EXPECT_EQ(LengthAfterTruncating(291), 291);  // Its window starts the fourth page.
  EXPECT_EQ(LengthAfterTruncating(290), 10);
}

TEST_F(StateTest, SnapshotsThinOutWithAge) {
  Start(/*ring=*/true, /*state=*/true);
  for (int i = 0; i < 16; ++i) {
    Extend(100);
    engine_->Snapshot(sequence_);
  }
  sequence_ = engine_->Fork(sequence_);
  std::vector<int64_t> kept = {1600};
  while (kept.back() > 0) kept.push_back(LengthAfterTruncating(kept.back() - 1));
  ASSERT_EQ(kept.size(), KvCache::kMaxSnapshots + 1);
  EXPECT_EQ(kept[1], 1500);
  EXPECT_GT(kept[2] - kept[3], kept[1] - kept[2]);
}

TEST_F(StateTest, SnapshotsGiveWayWhenMemoryRunsOut) {
  Start(/*ring=*/false, /*state=*/true, {1, 1, 1, 1});
  Extend(10);
  gpus_[0].fault = [](const std::string& call) {
    return call == "Allocate" ? absl::ResourceExhaustedError("full") : absl::OkStatus();
  };
  for (int i = 0; i < 4; ++i) {
    engine_->Snapshot(sequence_);
    Extend(10);
  }
  EXPECT_EQ(states.size(), 3U);

  std::vector<SequenceId> others = {engine_->NewSequence(), engine_->NewSequence()};
  const Tokens one = {1};
  EXPECT_THAT(engine_->Step({{{others[0], one}, {others[1], one}}}, nullptr),
              FailsWith("out of memory"));
  Extend(1);
}

}  // namespace
}  // namespace lathe
