#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <set>

#include "runtime/generation/sampler.h"
#include "runtime/generation/stop_strings.h"

namespace lathe {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

absl::StatusOr<int32_t> Sample(const SamplerSettings& settings, const std::vector<float>& logits,
                               const std::vector<int32_t>& history = {}) {
  return Sampler::Create(settings)->Sample(logits, history);
}

// The share of each token over many seeds.
std::vector<double> Shares(SamplerSettings settings, const std::vector<float>& logits, int draws,
                           const std::vector<int32_t>& history = {}) {
  std::vector<double> shares(logits.size());
  for (settings.seed = 0; std::cmp_less(settings.seed, draws); ++settings.seed) {
    shares.at(Sample(settings, logits, history).value()) += 1.0 / draws;
  }
  return shares;
}

// The plain twin: each processor in turn, with a full sort.
std::vector<double> Distribution(const SamplerSettings& settings, const std::vector<float>& logits,
                                 const std::vector<int32_t>& history) {
  std::vector<double> p(logits.begin(), logits.end());
  const double penalty = settings.repetition_penalty;
  for (const int32_t token : std::set(history.begin(), history.end())) {
    p[token] *= p[token] < 0 ? penalty : 1 / penalty;
  }
  for (const int32_t token : settings.suppressed) p[token] = -kInfinity;
  for (double& x : p) x = std::exp(x / settings.temperature);
  const auto normalize = [&] {
    const double sum = std::accumulate(p.begin(), p.end(), 0.0);
    for (double& x : p) x /= sum;
  };
  std::vector<size_t> rising(p.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::sort(rising.begin(), rising.end(), [&](size_t a, size_t b) { return p[a] < p[b]; });
  const double kth = settings.top_k > 0 ? p[rising[p.size() - settings.top_k]] : 0;
  for (double& x : p) x *= x >= kth;
  normalize();
  double tail = 0;
  for (const size_t token : std::span(rising).first(p.size() - 1)) {
    tail += p[token];
    if (tail <= 1 - settings.top_p) p[token] = 0;
  }
  const double least = settings.min_p * p[rising.back()];
  for (double& x : p) x *= x >= least;
  normalize();
  return p;
}

std::vector<float> RandomLogits(size_t size) {
  std::mt19937 random(size);
  std::vector<float> logits(size);
  for (float& logit : logits) logit = random() * 0x1p-30 - 2;
  return logits;
}

TEST(Sampler, DrawsFromTheDistributionOfThePlainTwin) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = RandomLogits(24);
  const std::vector<int32_t> history = {3, 5, 5, 5, 8, 13, 21};
  const SamplerSettings cases[] = {
      {.temperature = 1},
      {.temperature = 0.5, .top_k = 5},
      {.temperature = 2, .top_p = 0.6},
      {.temperature = 0.7, .min_p = 0.2},
      {.temperature = 1, .top_p = 0},
      {.temperature = 1, .repetition_penalty = 3, .suppressed = {0, 7}},
      {.temperature = 0.6, .top_k = 12, .top_p = 0.8, .min_p = 0.3, .repetition_penalty = 1.3},
  };
  for (const SamplerSettings& settings : cases) {
    const std::vector<double> expected = Distribution(settings, logits, history);
    const std::vector<double> shares = Shares(settings, logits, kDraws, history);
    for (size_t token = 0; token < logits.size(); ++token) {
      const double deviation = std::sqrt(expected[token] * (1 - expected[token]) / kDraws);
      EXPECT_NEAR(shares[token], expected[token], 5 * deviation + 1e-9)
          << "case " << &settings - cases << ", token " << token;
    }
  }
}

TEST(Sampler, FindsTheNucleusOfALargeVocabulary) {
  std::vector<float> logits = RandomLogits(128256);
  for (float& logit : logits) logit *= 3;
  SamplerSettings settings = {.temperature = 1, .top_p = 0.3};
  const std::vector<double> expected = Distribution(settings, logits, {});
  for (; settings.seed < 20; ++settings.seed) EXPECT_GT(expected[*Sample(settings, logits)], 0);
}

TEST(Sampler, GreedyTakesTheFirstOfTheBest) { EXPECT_EQ(*Sample({}, {1, 3, 3, -kInfinity}), 1); }

TEST(Sampler, GreedyObeysPenaltyAndSuppression) {
  EXPECT_EQ(*Sample({.repetition_penalty = 2}, {3, 2}, {0}), 1);
  EXPECT_EQ(*Sample({.repetition_penalty = 2}, {-2, -3}, {0}), 1);
  EXPECT_EQ(*Sample({.repetition_penalty = 2}, {5, 2}, {0, 0, 0}), 0);
  EXPECT_EQ(*Sample({.suppressed = {0, -1, 99}}, {3, 1, 2}), 2);
}

TEST(Sampler, PenalizesTheReplyAloneAndAddsTheBias) {
  Sampler sampler = *Sampler::Create({.presence_penalty = 1,
                                      .frequency_penalty = 0.25,
                                      .prompt_length = 2,
                                      .bias = {{1, 10}, {3, -kInfinity}}});
  EXPECT_FALSE(sampler.greedy());
  for (int call = 0; call < 2; ++call) {
    std::vector<float> seen;
    const auto look = [&](std::span<float> scores) {
      seen.assign(scores.begin(), scores.end());
      return absl::OkStatus();
    };
    EXPECT_EQ(*sampler.Sample(std::vector<float>(4), std::vector{0, 1, 2, 1, 2, 2}, look), 1);
    EXPECT_EQ(seen, std::vector<float>({0, 8.75, -1.75, -kInfinity}));
  }
}

TEST(Sampler, TopTokensAreThoseOfAFullSort) {
  std::vector<float> scores = RandomLogits(1000);
  for (float& score : scores) score = std::round(score * 50);  // Many ties.
  std::vector<int32_t> sorted(scores.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [&](int32_t token) { return std::pair(-scores[token], token); });
  for (const int count : {0, 1, 7, 100, 1000, 1001}) {
    EXPECT_EQ(TopTokens(scores, count),
              std::vector(sorted.begin(), sorted.begin() + std::min(count, 1000)));
  }
}

TEST(Sampler, TopKKeepsTies) {
  const std::vector<double> shares = Shares({.temperature = 1, .top_k = 2}, {1, 2, 1, 0.9}, 200);
  EXPECT_GT(shares[0], 0);
  EXPECT_GT(shares[2], 0);
  EXPECT_EQ(shares[3], 0);
}

TEST(Sampler, SurvivesExtremeTemperatures) {
  EXPECT_EQ(*Sample({.temperature = 1e-40}, {1e30, 3e38, -3e38}), 1);
  EXPECT_EQ(*Sample({.temperature = 3e38, .top_k = 9}, {-kInfinity, 0}), 1);
}

TEST(Sampler, DependsOnlyOnSeedPositionAndLogits) {
  const std::vector<float> logits = RandomLogits(1000);
  const SamplerSettings settings = {.temperature = 1, .seed = 7};
  Sampler used = *Sampler::Create(settings);
  std::set<int32_t> seen;
  for (int position = 40; position > 0; --position) {
    const int32_t token = *used.Sample(logits, std::vector<int32_t>(position, 1));
    EXPECT_EQ(token, *Sample(settings, logits, std::vector<int32_t>(position, 2)));
    seen.insert(token);
  }
  EXPECT_GT(seen.size(), 30);
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  for (const float bad : {kInfinity, std::nanf("")}) {
    EXPECT_NE(Sample({}, {1, bad, 2}).status().message().find("token 1"), std::string::npos);
  }
  EXPECT_FALSE(Sample({.suppressed = {0, 1}}, {1, 2}).ok());
}

TEST(Sampler, RefusesBadSettings) {
  for (const SamplerSettings& settings :
       std::vector<SamplerSettings>{{.temperature = -1},
                                    {.temperature = NAN},
                                    {.top_k = -1},
                                    {.top_p = 1.5},
                                    {.min_p = -0.1},
                                    {.repetition_penalty = 0},
                                    {.presence_penalty = NAN},
                                    {.frequency_penalty = -kInfinity},
                                    {.bias = {{0, kInfinity}}}}) {
    EXPECT_FALSE(Sampler::Create(settings).ok());
  }
}

TEST(StopStrings, HoldsBackOnlyWhatMayStartOne) {
  StopStrings stops = *StopStrings::Create({"</end>", "né!"});
  EXPECT_EQ(stops.Push("a </e"), "a ");
  EXPECT_EQ(stops.Push("x> né"), "</ex> ");
  EXPECT_EQ(stops.held(), "né");
  EXPECT_FALSE(stops.stopped());
  EXPECT_EQ(stops.Push("! more"), "");
  EXPECT_EQ(stops.matched(), "né!");
  EXPECT_TRUE(stops.stopped());
  EXPECT_EQ(stops.Push("yet more") + stops.held(), "");
}

TEST(StopStrings, EndsAtTheSamePlaceHoweverTheTextIsCut) {
  struct Case {
    std::vector<std::string> stops;
    std::string text, expected;
  };
  for (const Case& c : std::vector<Case>{{{"aab"}, "xaaaby", "xa"},
                                         {{"abcd", "bc"}, "xabcd", "xa"},
                                         {{"c", "abc"}, "xabcd", "x"},
                                         {{"abd"}, "xabcab", "xabcab"},
                                         {{}, "text", "text"}}) {
    for (size_t size = 1; size <= c.text.size(); ++size) {
      StopStrings stops = *StopStrings::Create(c.stops);
      std::string out;
      for (size_t at = 0; at < c.text.size(); at += size)
        out += stops.Push(c.text.substr(at, size));
      EXPECT_EQ(out + stops.held(), c.expected) << "in pieces of " << size;
    }
  }
}

TEST(StopStrings, NeverSplitsACharacter) {
  EXPECT_EQ(StopStrings::Create({"é"})->Push("è"), "è");  // Their first bytes are equal.
  EXPECT_FALSE(StopStrings::Create({"\xA9"}).ok());
  EXPECT_FALSE(StopStrings::Create({""}).ok());
}

}  // namespace
}  // namespace lathe
