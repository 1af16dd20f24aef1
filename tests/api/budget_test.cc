// How a budget is spent, and what the public API says of streaming.
#include <gmock/gmock.h>

#include "api/compiler/checkpoint_source.h"
#include "lathe/telemetry.h"
#include "support/status.h"
#include "tests/api/stand_in.h"
#include "tests/api/tiny_model.h"

namespace lathe {
namespace {

using testing::HasSubstr;

constexpr int64_t kMebibyte = 1 << 20;

std::string MessageOf(const auto& result) { return Cat(result.status().message()); }

// The tiny mixture's program, with experts and a context as large as a real model's. It only plans.
class Planning : public testing::Test {
 protected:
  Planning()
      : program_(OpenSource(Folder("mixture"), {}).value()->Compile({}, {}).value().program) {
    program_.max_context = 1 << 20;
    for (Weight& weight : program_.weights) {
      if (!weight.streamed) continue;
      for (int64_t* size : {&weight.rows, &weight.source_bytes, &weight.bytes}) *size *= 1024;
    }
  }

  Footprint Plan(int64_t memory, RunOptions options = {}) const {
    options.memory = memory;
    return PlanFootprint(program_, options, {.process_bytes = 50 * kMebibyte}).value();
  }

  Program program_;
  const int64_t plenty_ = int64_t{1} << 40;
};

TEST_F(Planning, EveryBudgetFromTheLeastOnIsKeptAndMoreBuysMore) {
  const Footprint::Sums sums = Plan(plenty_).sums;
  int64_t slots = 0;
  for (int64_t memory = sums.least_bytes; memory < sums.resident_bytes - 8 * kMebibyte;
       memory += 7 * kMebibyte) {
    const Footprint plan = Plan(memory);
    ASSERT_TRUE(plan.streamed);
    EXPECT_LE(plan.sums.planned_bytes, memory);
    EXPECT_EQ(plan.sums.planned_bytes,
              plan.sums.process_bytes + plan.Total().bytes() + plan.sums.buffer_bytes);
    EXPECT_EQ(plan.sums.least_bytes, sums.least_bytes);
    EXPECT_GE(plan.context, 8192);
    EXPECT_GE(plan.slots[0], std::max<int64_t>(slots, 2));
    slots = plan.slots[0];
  }
  EXPECT_EQ(Plan(sums.least_bytes).slots[0], 2);
  EXPECT_GT(slots, 4);
  EXPECT_FALSE(Plan(sums.resident_bytes).streamed);
  EXPECT_LT(Plan(sums.resident_bytes).context, program_.max_context);
  EXPECT_EQ(Plan(plenty_).context, program_.max_context);
}

TEST_F(Planning, ASweepIsWideUnlessAChunkIsGiven) {
  EXPECT_EQ(Plan(plenty_, {.expert_slots = 3}).sweep_rows, 4096);
  EXPECT_EQ(Plan(plenty_, {.context = 1000, .expert_slots = 3}).sweep_rows, 1024);
  EXPECT_EQ(Plan(plenty_, {.chunk = 128, .expert_slots = 3}).sweep_rows, 128);
  EXPECT_EQ(Plan(plenty_, {.expert_slots = 3}).slots[0], 2 * 3);
  EXPECT_EQ(Plan(plenty_, {.expert_slots = 100}).slots[0], 2 * 6);
}

TEST_F(Planning, TheMachinesBudgetIsRefusedOnlyWhereTheProcessWouldBeKilled) {
  Budget budget = {.bytes = kMebibyte, .origin = "what is left", .hard_bytes = plenty_};
  const Footprint plan = PlanFootprint(program_, {}, budget).value();
  const std::string least = Cat("the least that works is ", plan.sums.least_bytes >> 20, "MiB");
  EXPECT_EQ(plan.slots[0], 2);
  const auto notice = std::ranges::find_if(plan.decisions, &Decision::fallback);
  ASSERT_NE(notice, plan.decisions.end());
  EXPECT_THAT(notice->why, HasSubstr(least));
  EXPECT_FALSE(plan.growth_bytes);
  EXPECT_TRUE(PlanFootprint(program_, {}, {.bytes = plan.sums.least_bytes})->growth_bytes);
  budget.hard_bytes = 2 * kMebibyte;
  EXPECT_THAT(MessageOf(PlanFootprint(program_, {}, budget)), HasSubstr(least));
}

TEST_F(Planning, TheCompilersPeakCounts) {
  EXPECT_THAT(MessageOf(PlanFootprint(program_, {.memory = 2000 * kMebibyte},
                                      {.peak_bytes = 3000 * kMebibyte})),
              HasSubstr("is 3003MiB, which compiling and loading take"));
}

TEST(Streaming, TelemetryIsDrainedEachTurn) {
  Model resident = LoadTiny({}, "mixture");
  Model model = LoadTiny({.run = {.expert_slots = 6, .pilot = "MEASURE"}}, "mixture");
  const Tokens tokens = RandomTokens(100);
  EXPECT_TRUE(Alone(model, tokens, 100) == Alone(resident, tokens, 100));
  const Telemetry none = resident.DrainTelemetry();
  EXPECT_FALSE(none.experts || none.pilot);

  const Telemetry first = model.DrainTelemetry();
  ASSERT_TRUE(first.experts && first.pilot);
  EXPECT_EQ(first.experts->misses, 2 * 6);
  EXPECT_GE(first.experts->bytes_read, 2 * 6 * 3 * 96 * 64 * 4);
  EXPECT_EQ(first.pilot->forms.at(0).overall.skipped_wide_rows, 100);

  Alone(model, std::span(tokens).first(1), 1);
  const Telemetry second = model.DrainTelemetry();
  EXPECT_EQ(second.experts->hits, 2 * 2);
  EXPECT_EQ(second.experts->misses + second.experts->bytes_read, 0);
  EXPECT_EQ(second.pilot->forms.at(0).overall.rows, 1);
  EXPECT_EQ(second.pilot->forms.at(0).overall.skipped_wide_rows, 0);
}

TEST(Streaming, WrongOptionsAreRefusedByName) {
  const auto refusal = [](const RunOptions& run) {
    return MessageOf(Load(Folder("mixture"), {.run = run}));
  };
  EXPECT_THAT(refusal({.memory = -1}), HasSubstr("--memory is -1"));
  EXPECT_THAT(refusal({.memory = 1000}), HasSubstr("the least that works"));
  EXPECT_THAT(refusal({.expert_slots = -2}), HasSubstr("--expert-slots is -2"));
  EXPECT_THAT(refusal({.expert_policy = "fifo"}), HasSubstr("--expert-policy: \"fifo\""));
  EXPECT_THAT(refusal({.read_advice = ""}), HasSubstr("--read-advice"));
  EXPECT_THAT(refusal({.pilot = "on"}), HasSubstr("--pilot: \"on\""));
}

TEST(Streaming, AChangedFileIsNotBlamedOnTheGpu) {
  const fs::path folder = Folder("changed");
  fs::copy(Folder("mixture"), folder);
  const StandIn gpu("cuda");
  Model model = Load(folder.string(), {.run = {.expert_slots = 2}}).value();
  std::ofstream(folder / "model.safetensors", std::ios::app) << ' ';
  EXPECT_THAT(MessageOf(model.Generate(RandomTokens(8), {.max_tokens = 1})),
              HasSubstr("changed while it was in use"));
  EXPECT_EQ(model.info().device, "cuda:0");
}

TEST(Streaming, SequencesBeyondTheBudgetFailCleanly) {
  CompiledModel model = OpenSource(Folder(), {}).value()->Compile({}, {}).value();
  RunOptions run = {.threads = 1};
  run.memory = PlanFootprint(model.program, run).value().sums.least_bytes;
  const auto engine = Engine::Create(model.program, model.weights, run).value();
  const Tokens tokens = RandomTokens(kContext);
  absl::Status status;
  SequenceId last = 0;
  int held = -1;
  for (; status.ok() && held < 1000; ++held) {
    status = engine->Step({{{last = engine->NewSequence(), tokens}}}, nullptr);
  }
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  EXPECT_GE(held, 1);
  EXPECT_LE(held * engine->footprint().Total().kv_bytes, *engine->footprint().growth_bytes);
  engine->Drop(last - 1);
  EXPECT_TRUE(engine->Step({{{last, tokens}}}, nullptr).ok());
}

TEST(Streaming, SnapshotsLeaveRoomForTheRestOfTheSequence) {
  CompiledModel model = OpenSource(Folder("recurrent"), {}).value()->Compile({}, {}).value();
  for (CacheRegion& cache : model.program.caches) {  // So that a few states fill the budget.
    if (cache.pool == Pool::kState) cache.prefill.offset = cache.decode.offset += 20 * kMebibyte;
  }
  model.program.max_context = 1 << 17;
  RunOptions run = {.threads = 1, .context = 1 << 17};
  run.memory = PlanFootprint(model.program, run).value().sums.least_bytes;
  const auto engine = Engine::Create(model.program, model.weights, run).value();
  const SequenceId sequence = engine->NewSequence();
  const Tokens tokens = RandomTokens(10);
  for (int step = 0; step < 6; ++step) {
    engine->Snapshot(sequence);
    ASSERT_TRUE(engine->Step({{{sequence, tokens}}}, nullptr).ok());
  }
  ASSERT_TRUE(engine->Step({{{sequence, tokens}}}, nullptr).ok());
  engine->Truncate(sequence, 55);
  EXPECT_EQ(engine->Length(sequence), 50);  // The last snapshot is still there,
  engine->Truncate(sequence, 45);
  EXPECT_EQ(engine->Length(sequence), 0);  // and no other.
}

}  // namespace
}  // namespace lathe
