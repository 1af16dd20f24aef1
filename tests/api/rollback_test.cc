// A sequence whose drafts were taken back, against one that never drafted, with real kernels.
#include <gmock/gmock.h>

#include <array>

#include "api/compiler/checkpoint_source.h"
#include "api/model/model_state.h"
#include "runtime/kv_cache.h"
#include "runtime/workspace.h"
#include "tests/api/stand_in.h"

namespace lathe {
namespace {

// The states that the sequence has, and then its logits for one more token.
Bits Examine(Engine& engine, SequenceId sequence) {
  Bits bits;
  engine.set_watcher([&](const WatchedLaunch& at, absl::FunctionRef<absl::Status()> run) {
    for (const Binding& binding : at.launch.bindings) {
      if (binding.kind != Binding::Kind::kCache) continue;
      const CacheRegion& region = at.program.caches[binding.value];
      if (region.pool != Pool::kState) continue;
      bits.resize(bits.size() + region.bytes / 4);
      EXPECT_EQ(at.device.Download(std::as_writable_bytes(std::span(bits)).last(region.bytes),
                                   at.chunk.parts[0].sequence->state->At(region.decode).address),
                absl::OkStatus());
    }
    return run();
  });
  const SequenceId fork = engine.Fork(sequence);
  const auto keep = [&](size_t, int64_t, std::span<const float> logits) {
    for (const float logit : logits) bits.push_back(std::bit_cast<uint32_t>(logit));
  };
  EXPECT_EQ(engine.Step({{{fork, Tokens{3}, 1, /*generated=*/true}}}, keep), absl::OkStatus());
  engine.Drop(fork);
  engine.set_watcher(nullptr);
  return bits;
}

struct Round {
  int verified;
  int kept;
};

// Two sequences verify together, across the end of a page.
void ExpectExactRollback(const std::string& family, const LoadOptions& options,
                         const std::vector<std::array<Round, 2>>& rounds) {
  SCOPED_TRACE(family);
  const ModelState state = ModelState::Start(OpenSource(Folder(family), options).value()).value();
  Engine& engine = *state.engine;
  std::array<SequenceId, 2> drafted, plain;
  for (const int i : {0, 1}) {
    drafted[i] = engine.NewSequence();
    ASSERT_EQ(engine.Step({{{drafted[i], RandomTokens(i ? 3 : 58)}}}, nullptr), absl::OkStatus());
    plain[i] = engine.Fork(drafted[i]);
  }
  for (const std::array<Round, 2>& round : rounds) {
    const std::array blocks = {RandomTokens(round[0].verified), RandomTokens(round[1].verified)};
    ASSERT_EQ(engine.Step({{{drafted[0], blocks[0], round[0].verified, true, /*tentative=*/true},
                            {drafted[1], blocks[1], round[1].verified, true, /*tentative=*/true}}},
                          nullptr),
              absl::OkStatus());
    for (const int i : {0, 1})
      ASSERT_EQ(engine.Commit(drafted[i], round[i].kept), absl::OkStatus());
    for (const int i : {0, 1}) {
      for (const int32_t& token : std::span(blocks[i]).first(round[i].kept)) {
        ASSERT_EQ(engine.Step({{{plain[i], {&token, 1}, 1, true}}}, nullptr), absl::OkStatus());
      }
      ASSERT_EQ(engine.Length(drafted[i]), engine.Length(plain[i]));
      const Bits found = Examine(engine, drafted[i]);
      EXPECT_EQ(found.size() > kVocabulary, family == "recurrent");
      ASSERT_TRUE(found == Examine(engine, plain[i]))
          << round[i].kept << " of " << round[i].verified;
    }
  }
}

// The widest block passes the ring's window by more than a page.
const std::vector<std::array<Round, 2>> kManyRounds = {
    {{{2, 1}, {0, 0}}}, {{{8, 3}, {5, 0}}},      {{{17, 16}, {3, 2}}},
    {{{4, 4}, {9, 1}}}, {{{150, 70}, {100, 2}}}, {{{3, 2}, {40, 33}}}};
const std::vector<std::array<Round, 2>> kFewRounds = {{{{3, 2}, {4, 1}}}, {{{12, 9}, {6, 5}}}};

TEST(Rollback, LeavesTheBitsOfPlainDecodingInEveryKindOfCache) {
  for (const auto& [family, settings] : kFamilies) {
    for (const int chunk : {0, 3})
      ExpectExactRollback(family, {.run = {.chunk = chunk}}, kManyRounds);
  }
  ExpectExactRollback("mixture", {.run = {.expert_slots = 2}}, kManyRounds);
  ExpectExactRollback("recurrent", {.compile = {.optimize = false}}, kManyRounds);
}

TEST(Rollback, RebuildsAStateOnCuda) {
  const StandIn gpu("cuda");
  ExpectExactRollback("recurrent", {.run = {.device = "cuda"}}, kFewRounds);
}

TEST(Rollback, DISABLED_SlowlyRebuildsAStateOnVulkanAndMetal) {
  for (const std::string api : {"vulkan", "metal"}) {
    SCOPED_TRACE(api);
    const StandIn gpu(api);
    ExpectExactRollback("recurrent", {.run = {.device = api}}, kFewRounds);
  }
}

TEST(Rollback, StartsFromWhatAnotherDeviceLeftOfThePrompt) {
  const StandIn gpu("cuda");
  for (const char* family : {"ring", "recurrent"}) {
    ExpectExactRollback(family, {.run = {.device = "cpu", .prefill_device = "cuda"}}, kFewRounds);
  }
}

}  // namespace
}  // namespace lathe
