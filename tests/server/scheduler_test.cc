// A job's tokens are those that it has alone and cold, whatever else the scheduler holds or does.
#include "tools/server/scheduler.h"

#include <gmock/gmock.h>

#include <deque>
#include <future>
#include <thread>

#include "api/compiler/checkpoint_source.h"
#include "api/model/model_state.h"
#include "runtime/devices/os.h"
#include "tests/api/stand_in.h"
#include "tools/server/prefix_cache.h"

namespace lathe::server {
namespace {

using testing::HasSubstr;

GenerateOptions Options(int seed, int64_t tokens = 20) {
  return {.max_tokens = tokens,
          .temperature = seed % 3 == 0 ? 0.0F : 0.9F,
          .seed = seed,
          .end_tokens = Tokens(),
          .frequency_penalty = seed % 2 * 0.5F};
}

Tokens Join(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Result : Outcome {
  Tokens tokens;
  std::vector<float> logprobs;
};

Result Wait(Ticket& ticket) {
  Result result;
  for (;;) {
    Update update = ticket.Next(std::chrono::minutes(1));
    for (const GeneratedToken& token : update.tokens) {
      result.tokens.push_back(token.token);
      result.logprobs.push_back(token.logprobs.logprob);
    }
    if (!update.outcome) continue;
    static_cast<Outcome&>(result) = *std::move(update.outcome);
    return result;
  }
}

Result Ask(Scheduler& scheduler, Job job) {
  Ticket ticket = scheduler.Submit(std::move(job)).value();
  return Wait(ticket);
}

// Log probabilities show a difference in the last bit, which tokens would seldom do.
Job Exact(Tokens prompt, GenerateOptions options, bool cache_prompt = true) {
  options.logprobs = 0;
  return {std::move(prompt), std::move(options), nullptr, cache_prompt};
}

// Calls a function before each token.
struct Hook final : TokenFilter {
  explicit Hook(std::function<absl::Status(int)> call) : call(std::move(call)) {}
  absl::Status Apply(std::span<float>) override { return call(count++); }
  absl::Status Accept(int32_t) override { return absl::OkStatus(); }

  std::function<absl::Status(int)> call;
  int count = 0;
};

// A job that stops the scheduler at its first token, so that a test can arrange what comes next.
class Gate {
 public:
  explicit Gate(Scheduler& scheduler, int64_t tokens = 1) {
    auto hook = std::make_unique<Hook>([this](int token) {
      if (token == 0) {
        reached_.set_value();
        opened_.wait();
      }
      return absl::OkStatus();
    });
    std::future<void> reached = reached_.get_future();
    ticket_ = scheduler.Submit({{1}, Options(0, tokens), std::move(hook), false}).value();
    reached.wait();
  }

  Ticket& ticket() { return *ticket_; }
  Result Open() {
    open_.set_value();
    return Wait(*ticket_);
  }

 private:
  std::promise<void> reached_;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
  std::optional<Ticket> ticket_;
};

// Submits them all before any begins.
std::vector<Result> AskTogether(Scheduler& scheduler, std::vector<Job> jobs) {
  Gate gate(scheduler);
  std::vector<Ticket> tickets;
  for (Job& job : jobs) tickets.push_back(scheduler.Submit(std::move(job)).value());
  gate.Open();
  std::vector<Result> results;
  for (Ticket& ticket : tickets) results.push_back(Wait(ticket));
  return results;
}

// Eight jobs of all lengths, and their replies from Generate.
struct Crowd {
  explicit Crowd(Model& model) {
    for (int i = 0; i < 8; ++i) {
      expected.push_back(model.Generate(PromptOf(i), Options(i, 70)).value().tokens);
    }
  }

  static Tokens PromptOf(int i) { return RandomTokens(3 + 25 * (i * 3 % 8)); }

  void Check(Scheduler& scheduler) const {
    std::vector<Job> jobs;
    for (int i = 0; i < 8; ++i) jobs.push_back({PromptOf(i), Options(i, 70)});
    const std::vector<Result> results = AskTogether(scheduler, std::move(jobs));
    for (int i = 0; i < 8; ++i) {
      EXPECT_EQ(results[i].status, absl::OkStatus()) << i;
      EXPECT_EQ(results[i].tokens, expected[i]) << i;
    }
  }

  std::vector<Tokens> expected;
};

class Kinds : public testing::TestWithParam<std::string> {
 protected:
  bool forgets() const { return GetParam() != "llama"; }

  // Asks with the cache and without. Returns the first.
  static Result WarmAndCold(Scheduler& scheduler, const Tokens& prompt, int seed) {
    Result warm = Ask(scheduler, Exact(prompt, Options(seed)));
    const Result cold = Ask(scheduler, Exact(prompt, Options(seed), /*cache_prompt=*/false));
    EXPECT_EQ(warm.status, absl::OkStatus());
    EXPECT_EQ(warm.tokens, cold.tokens);
    EXPECT_EQ(warm.logprobs, cold.logprobs);
    EXPECT_EQ(cold.cached_tokens, 0);
    return warm;
  }

  // Gives the model an engine whose budget has `spare` bytes beyond one full sequence.
  void Tighten(int64_t spare) {
    compiled_ = OpenSource(Folder(GetParam()), {}).value()->Compile({}, {}).value();
    RunOptions run = {.threads = 1, .chunk = 256, .memory = 1 << 30};
    run.memory = PlanFootprint(compiled_.program, run).value().sums.planned_bytes + spare;
    model_ = LoadTiny({.run = {.threads = 1}}, GetParam());
    ModelState::Of(model_).engine =
        Engine::Create(compiled_.program, compiled_.weights, run).value();
  }

  CompiledModel compiled_;
  Model model_ = LoadTiny({.run = {.threads = 2, .draft = "ngram"}}, GetParam());
};
INSTANTIATE_TEST_SUITE_P(, Kinds, testing::Values("llama", "ring", "recurrent"),
                         [](const auto& test) { return test.param; });

TEST_P(Kinds, TokensAreTheSameAloneAndAmongSevenOthers) {
  const Crowd crowd(model_);
  for (const int64_t parallel : {8, 3}) {
    Scheduler scheduler(model_, {.parallel = parallel, .prompt_rows = parallel == 3 ? 13 : 0});
    crowd.Check(scheduler);
    crowd.Check(scheduler);  // Now from the cache.
    const SchedulerMetrics metrics = scheduler.metrics();
    EXPECT_EQ(metrics.completed, 18);
    EXPECT_GT(metrics.round_jobs, metrics.rounds * parallel / 2);
    EXPECT_LE(metrics.round_jobs, metrics.rounds * parallel);
    EXPECT_GT(metrics.cached_tokens, metrics.prompt_tokens * 2 / 5);
  }
}

TEST_P(Kinds, AChatIsContinuedRegeneratedAndEditedFromTheCache) {
  Scheduler scheduler(model_);
  const Tokens first = RandomTokens(100);
  const Result opening = WarmAndCold(scheduler, first, 1);
  EXPECT_EQ(opening.cached_tokens, 0);
  const Tokens history = Join(first, opening.tokens);
  const Tokens second = Join(history, RandomTokens(90));
  EXPECT_EQ(WarmAndCold(scheduler, second, 2).cached_tokens, 119);  // The last token never ran.

  const int64_t regenerated = WarmAndCold(scheduler, second, 4).cached_tokens;
  EXPECT_GE(regenerated, 210 - (forgets() ? 8 : 1));
  EXPECT_LT(regenerated, 210);
  EXPECT_GE(WarmAndCold(scheduler, Join(history, RandomTokens(30)), 5).cached_tokens, 119);
  // A template that leaves out the reasoning, and the tokens that opened it.
  const Tokens unreasoned = Join({first.begin(), first.end() - 3}, RandomTokens(40));
  EXPECT_GE(WarmAndCold(scheduler, unreasoned, 7).cached_tokens, forgets() ? 92 : 97);
}

TEST_P(Kinds, AnEditGoesBackToTheEndOfAMessage) {
  constexpr int32_t kEnd = 199;
  ModelState::Of(model_).text.generation.end_tokens = {kEnd};
  Tokens prompt = RandomTokens(230);
  std::ranges::replace(prompt, kEnd, 0);
  prompt[69] = prompt[149] = kEnd;
  Scheduler scheduler(model_);
  WarmAndCold(scheduler, prompt, 1);
  for (const int edited : {155, 75}) {
    prompt[edited] ^= 1;
    EXPECT_GE(WarmAndCold(scheduler, prompt, 1).cached_tokens, edited - 5);
  }
}

TEST_P(Kinds, JobsThatComeTogetherComputeTheirCommonStartOnce) {
  const auto prompt = [](int i) { return Join(RandomTokens(130), RandomTokens(90 + i)); };
  std::vector<Job> jobs;
  std::vector<Tokens> expected;
  for (int i = 0; i < 5; ++i) {
    jobs.push_back({prompt(i), Options(i)});
    expected.push_back(model_.Generate(prompt(i), Options(i)).value().tokens);
  }
  Scheduler scheduler(model_, {.prompt_rows = 50});
  const std::vector<Result> results = AskTogether(scheduler, std::move(jobs));
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(results[i].tokens, expected[i]);
    // Only the second prompt shows where a state must be kept. A window is still there.
    EXPECT_EQ(results[i].cached_tokens, i >= (GetParam() == "recurrent" ? 2 : 1) ? 130 : 0) << i;
  }
}

TEST_P(Kinds, UnderABudgetTheCacheGivesWayAndThenJobsWait) {
  Tighten(0);
  const Engine& engine = *ModelState::Of(model_).engine;
  ASSERT_EQ(engine.footprint().cache_room, engine.footprint().Total().kv_bytes);
  const Crowd crowd(model_);
  {
    Scheduler scheduler(model_);
    crowd.Check(scheduler);
    EXPECT_GT(scheduler.metrics().cache_evictions, 0);
    EXPECT_LT(scheduler.metrics().round_jobs, 3 * scheduler.metrics().rounds);
  }
  EXPECT_EQ(engine.CacheBytes(), 0);
}

TEST_P(Kinds, JobsGoOnWhenMemoryRunsOutUnforeseen) {
  Tighten(2 << 20);
  const Crowd crowd(model_);
  {
    Scheduler scheduler(model_);  // The arenas grow.
    crowd.Check(scheduler);
    ASSERT_EQ(scheduler.metrics().preempted, 0);
  }
  // Another engine takes all but the slabs of one sequence.
  Engine& engine = *ModelState::Of(model_).engine;
  engine.Trim();
  std::optional<Sequence> one = model_.NewSequence();
  Extend(model_, *one, RandomTokens(kContext));
  const auto hog = Engine::CreateBeside(engine, compiled_.program, compiled_.weights).value();
  while (hog->Step({{{hog->NewSequence(), RandomTokens(1), 0}}}, nullptr).ok()) {
  }
  one.reset();

  Scheduler scheduler(model_);
  crowd.Check(scheduler);
  EXPECT_GT(scheduler.metrics().preempted, 0);
}

TEST(OnGpu, OnlyPromptsAreReusedSinceGeneratedRowsRoundDifferently) {
  const StandIn gpu("cuda");
  Model model = LoadTiny({.compile = {.quantize = "q8_0"}, .run = {.device = "cuda"}});
  Scheduler scheduler(model);
  const Tokens first = RandomTokens(20);
  const Tokens second = Join(Join(first, Ask(scheduler, {first, Options(1, 6)}).tokens), {3, 4});
  const Result warm = Ask(scheduler, Exact(second, Options(1, 4)));
  EXPECT_EQ(warm.cached_tokens, 20);
  EXPECT_EQ(warm.device, "cuda:0");
  EXPECT_EQ(warm.logprobs, Ask(scheduler, Exact(second, Options(1, 4), false)).logprobs);
}

TEST(OnGpu, ItsLossIsSurvivedOrElseReported) {
  const StandIn gpu("cuda");
  LoadOptions options = {.compile = {.quantize = "q8_0"}};
  ASSERT_EQ(LoadTiny(options).info().device, "cuda:0");  // The checks' launches are now cached.
  setenv("STAND_IN_CUDA_FAULT", "fail:cuGraphLaunch:4:719", 1);
  for (const bool named : {false, true}) {
    options.run.device = named ? "cuda" : "auto";
    Model model = LoadTiny(options);
    Scheduler scheduler(model);
    EXPECT_EQ(Ask(scheduler, {RandomTokens(5), Options(1, 1)}).device, "cuda:0");
    const Result result = Ask(scheduler, {RandomTokens(5), Options(1, 8)});
    EXPECT_EQ(result.status.ok(), !named) << result.status;
    EXPECT_EQ(scheduler.health().ok(), !named);
    EXPECT_EQ(scheduler.info().device, named ? "cuda:0" : "cpu");
  }
}

class Jobs : public testing::Test {
 protected:
  Model model_ = LoadTiny({.run = {.threads = 1}});
};

TEST_F(Jobs, ABadOneIsRefusedAtOnce) {
  Scheduler scheduler(model_);
  const auto refusal = [&](Tokens prompt, GenerateOptions options = {}) {
    return scheduler.Submit({std::move(prompt), std::move(options)}).status().ToString();
  };
  EXPECT_THAT(refusal({}), HasSubstr("the prompt is empty"));
  EXPECT_THAT(refusal(RandomTokens(300)),
              HasSubstr("OUT_OF_RANGE: the prompt has 300 tokens but the context holds 256"));
  EXPECT_THAT(refusal({1, kVocabulary}), HasSubstr("token id 200"));
  EXPECT_THAT(refusal({1}, {.top_p = 2}), HasSubstr("top-p"));
  EXPECT_THAT(refusal({1}, {.logit_bias = {{-1, 1}}}), HasSubstr("logit_bias"));
  EXPECT_THAT(refusal({1}, {.logprobs = -1}), HasSubstr("logprobs"));

  const Result full = Ask(scheduler, {RandomTokens(kContext)});
  EXPECT_EQ(full.finish_reason, FinishReason::kLength);
  EXPECT_EQ(full.reply_tokens, 0);
  EXPECT_EQ(Ask(scheduler, {RandomTokens(kContext - 5), Options(1)}).reply_tokens, 5);
}

TEST_F(Jobs, AFailingOneHarmsNoOtherAndIsNotCached) {
  const Tokens expected = model_.Generate(RandomTokens(40), Options(1)).value().tokens;
  Scheduler scheduler(model_);
  std::vector<Job> jobs;
  jobs.push_back({RandomTokens(41), Options(1), std::make_unique<Hook>([](int token) {
                    return token < 4 ? absl::OkStatus() : absl::AbortedError("no way on");
                  })});
  jobs.push_back({RandomTokens(40), Options(1)});
  const std::vector<Result> results = AskTogether(scheduler, std::move(jobs));
  EXPECT_TRUE(absl::IsAborted(results[0].status));
  EXPECT_EQ(results[0].tokens.size(), 4U);
  EXPECT_EQ(results[1].tokens, expected);
  EXPECT_EQ(scheduler.metrics().failed, 1);
  EXPECT_EQ(scheduler.health(), absl::OkStatus());
  EXPECT_EQ(Ask(scheduler, {RandomTokens(41), Options(1)}).cached_tokens, 0);
}

TEST_F(Jobs, LogitsThatAreNotNumbersFailOneAndStayOutOfTheCache) {
  const fs::path folder = Folder("damaged");
  fs::copy(Folder(), folder);
  {
    // The first value of token 0's embedding follows the header.
    std::fstream file(folder / "model.safetensors",
                      std::ios::in | std::ios::out | std::ios::binary);
    uint64_t header = 0;
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    const float nan = std::nanf("");
    file.seekp(sizeof header + header).write(reinterpret_cast<const char*>(&nan), sizeof nan);
  }
  Model model = Load(folder.string()).value();
  GenerateOptions options = Options(1);
  options.logit_bias = {{0, -INFINITY}};
  const Tokens good(30, 5);
  const Tokens expected = model.Generate(good, options).value().tokens;

  Scheduler scheduler(model, {.prompt_rows = 16});
  std::vector<Job> jobs;
  jobs.push_back({good, options});
  jobs.push_back({Join({0}, good), options});
  const std::vector<Result> results = AskTogether(scheduler, std::move(jobs));
  EXPECT_EQ(results[0].tokens, expected);
  EXPECT_THAT(results[1].status.ToString(), HasSubstr("NaN"));
  EXPECT_EQ(scheduler.metrics().cache_entries, 1);
  EXPECT_EQ(scheduler.health(), absl::OkStatus());
  // Its pages are used again.
  EXPECT_EQ(Ask(scheduler, {good, options, nullptr, false}).tokens, expected);
}

TEST_F(Jobs, ALongPromptHoldsUpNeitherAReplyNorAShortPrompt) {
  std::vector<int64_t> order;
  const auto note = [&](const Outcome& outcome) { order.push_back(outcome.prompt_tokens); };
  Scheduler scheduler(model_, {.prompt_rows = 10, .on_outcome = note});
  Gate replying(scheduler, 15);
  Ticket slow = scheduler.Submit({RandomTokens(200), Options(1, 1)}).value();
  const Ticket quick = scheduler.Submit({RandomTokens(12), Options(1, 1)}).value();
  replying.Open();
  Wait(slow);
  EXPECT_THAT(order, testing::ElementsAre(12, 1, 200));
  EXPECT_EQ(scheduler.metrics().rounds, 1 + 22);  // Every round's rows were used.
}

TEST_F(Jobs, TheQueueIsBoundedAndCancellingFreesAPlace) {
  Scheduler scheduler(model_, {.parallel = 1, .queue = 2});
  Gate running(scheduler, 200);
  Ticket cancelled = scheduler.Submit({{1, 2}, Options(1)}).value();
  Ticket patient = scheduler.Submit({{1, 2}, Options(1)}).value();
  EXPECT_TRUE(absl::IsResourceExhausted(scheduler.Submit({{1, 2}}).status()));
  EXPECT_FALSE(patient.Next(std::chrono::milliseconds(1)).outcome);
  EXPECT_EQ(scheduler.metrics().queued, 2);
  cancelled.Cancel();
  running.ticket().Cancel();

  const Result stopped = running.Open();
  EXPECT_EQ(stopped.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(stopped.reply_tokens, 1);
  EXPECT_EQ(Wait(cancelled).reply_tokens, 0);
  EXPECT_EQ(Wait(patient).reply_tokens, 20);
  const SchedulerMetrics metrics = scheduler.metrics();
  EXPECT_EQ(std::tuple(metrics.completed, metrics.cancelled, metrics.refused, metrics.running),
            std::tuple(1, 2, 1, 0));
}

TEST_F(Jobs, AbortingEndsThemAllAndTakesNoMore) {
  Scheduler scheduler(model_, {.parallel = 1});
  Gate running(scheduler, 5);
  Ticket queued = scheduler.Submit({{1, 2}, Options(1)}).value();
  scheduler.Abort();
  EXPECT_TRUE(absl::IsUnavailable(scheduler.Submit({{1, 2}}).status()));
  EXPECT_TRUE(absl::IsUnavailable(running.Open().status));
  EXPECT_TRUE(absl::IsUnavailable(Wait(queued).status));
}

TEST_F(Jobs, TheCacheCountsSharedPagesOnceAndDropsTheLeastRecent) {
  const int64_t page = ModelState::Of(model_).engine->footprint().Total().kv_bytes / 4;
  Scheduler scheduler(model_, {.cache_bytes = 5 * page});
  const auto cached = [&](const Tokens& prompt) {
    return Ask(scheduler, {prompt, Options(1, 1)}).cached_tokens;
  };
  const Tokens shared = RandomTokens(128);
  cached(Join(shared, {1, 1}));
  cached(RandomTokens(20));
  cached(Join(shared, {2, 2}));
  EXPECT_EQ(scheduler.metrics().cache_entries, 3);
  EXPECT_EQ(scheduler.metrics().cache_bytes, 5 * page);
  cached(RandomTokens(21));
  EXPECT_EQ(scheduler.metrics().cache_bytes, 5 * page);
  EXPECT_EQ(cached(Join(shared, {1, 1})), 129);
  EXPECT_EQ(cached(RandomTokens(20)), 0);
}

TEST(Memory, LevelsOffOverTenThousandMixedJobs) {
  Model model = LoadTiny({.run = {.threads = 1, .draft = "ngram"}}, "recurrent");
  Scheduler scheduler(model);
  std::minstd_rand random;
  std::deque<Ticket> tickets;
  const auto resident_after = [&](int jobs) {
    for (int i = 0; i < jobs; ++i) {
      Job job = {RandomTokens(1 + random() % 100), Options(i, random() % 5)};
      for (int own = random() % 4; own > 0; --own) job.prompt.push_back(random() % kVocabulary);
      if (i % 5 == 0) job.options.logprobs = 5;
      if (i % 7 == 0)
        job.filter = std::make_unique<Hook>([](int) { return absl::AbortedError(""); });
      tickets.push_back(scheduler.Submit(std::move(job)).value());
      if (i % 11 == 0) tickets.back().Cancel();
      for (; tickets.size() > (i + 1 < jobs ? 12 : 0); tickets.pop_front()) Wait(tickets.front());
    }
    TrimHeap();
    return ReadMemoryUse().anonymous_bytes;
  };
  const int64_t early = resident_after(2500);
  // One lost state or page for every 50 jobs would pass this.
  EXPECT_LT(resident_after(7500) - early, 1 << 20);
  const SchedulerMetrics metrics = scheduler.metrics();
  EXPECT_EQ(metrics.completed + metrics.cancelled + metrics.failed, 10000);
  EXPECT_LE(metrics.cache_entries, PrefixCache::kMostEntries);
  EXPECT_GT(metrics.cache_evictions, 1000);
}

}  // namespace
}  // namespace lathe::server
