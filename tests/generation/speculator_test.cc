// Lookup, and the choice of draft lengths, against a simulated target and clock.
#include "runtime/generation/speculator.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "runtime/generation/lookup_drafter.h"

namespace lathe {
namespace {

using Tokens = std::vector<int32_t>;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int32_t kVocabulary = 1 << 20;

Tokens Count(int32_t first, int32_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens Join(std::initializer_list<Tokens> parts) {
  Tokens all;
  for (const Tokens& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Tokens LookUp(Tokens text, int64_t wanted) {
  Draft draft = {.text = &text, .known = std::ssize(text), .wanted = wanted};
  EXPECT_EQ(MakeLookupDrafter()->Propose({&draft, 1}), absl::OkStatus());
  EXPECT_EQ(std::ssize(draft.confidence), draft.size());
  return {text.begin() + draft.known, text.end()};
}

TEST(Lookup, ContinuesTheMostSimilarPlace) {
  EXPECT_THAT(LookUp({1}, 3), ElementsAre());
  EXPECT_THAT(LookUp({1, 2, 3}, 3), ElementsAre());
  EXPECT_THAT(LookUp({1, 2, 3, 4, 9, 2, 5, 1, 2}, 2), ElementsAre(3, 4));
  EXPECT_THAT(LookUp({2, 3, 9, 2, 5, 8, 2}, 1), ElementsAre(5));  // The later of two.
  EXPECT_THAT(LookUp({7, 8, 7}, 5), ElementsAre(8, 7, 8, 7, 8));
  EXPECT_THAT(LookUp(Join({{5, 6, 7}, Count(100, 20000), {5, 6}}), 1), ElementsAre(7));
}

TEST(Lookup, KeepsItsPlaceThroughAnEdit) {
  const Tokens source = Count(100, 40);
  EXPECT_THAT(LookUp(Join({source, Count(100, 20), {7}}), 2), ElementsAre(121, 122));
  EXPECT_THAT(LookUp(Join({source, Count(100, 20), {7, 8, 9, 120}}), 2), ElementsAre(121, 122));
  EXPECT_THAT(LookUp(Join({source, Count(100, 20), {130}}), 2), testing::SizeIs(2));
  EXPECT_THAT(LookUp(Join({source, Count(100, 20), {130, 131, 132}}), 1), ElementsAre(133));
}

TEST(Lookup, RepeatsAnEdit) {
  const Tokens source = Join({Count(100, 10), {1, 2}, Count(200, 10), {1, 2, 300, 4, 2, 301}});
  const Tokens copy = Join({Count(100, 10), {1, 3}, Count(200, 10)});
  EXPECT_THAT(LookUp(Join({source, copy}), 6), ElementsAre(1, 3, 300, 4, 2, 301));
}

// Steps of so many rows, in steps of one.
double Stairs(int64_t rows) {
  return rows <= 2 ? 0.87 + 0.13 * rows : 0.2 + 1.2 * std::ceil(rows / 4.0);
}
double Flat(int64_t rows) { return 0.98 + 0.02 * rows; }
double Proportional(int64_t rows) { return rows; }

// The target's token at each position is `truth` of it.
struct Simulation {
  class Guesser final : public Drafter {
   public:
    explicit Guesser(Simulation& world) : world_(world) {}
    std::string name() const override { return "guesser"; }
    int64_t reach() const override { return kMostDrafts; }
    absl::Status Propose(std::span<Draft> batch) override {
      for (const Draft& draft : batch) {
        world_.now += world_.catch_up_seconds * (draft.known - std::exchange(read_, draft.known));
        while (!draft.full()) {
          const bool right = std::bernoulli_distribution(world_.accuracy)(world_.random);
          draft.Add(world_.truth(std::ssize(*draft.text)) + !right);
          world_.now += world_.guess_seconds;
        }
      }
      return absl::OkStatus();
    }

   private:
    Simulation& world_;
    int64_t read_ = 0;
  };

  explicit Simulation(double (*cost)(int64_t)) : step_seconds(cost) {
    speculator.Load(std::make_unique<Guesser>(*this), 0);
    speculator.set_clock([this] { return now; });
  }

  // Returns the speed beside plain decoding's.
  double Run(int64_t tokens) {
    const double start = now;
    const int64_t first = std::ssize(text);
    rounds = drafted_rounds = 0;
    while (std::ssize(text) < first + tokens) {
      request.draft = {.text = &text, .known = std::ssize(text), .wanted = kMostDrafts};
      DraftRequest* const batch[] = {&request};
      speculator.Propose(batch, kVocabulary);
      const Guesses& guesses = request.guesses;
      for (int64_t row = 0;; ++row) {
        text.push_back(truth(std::ssize(text)));
        if (row == guesses.verified || guesses.tokens[row] != text.back()) break;
      }
      const double seconds = step_seconds(1 + guesses.verified);
      now += seconds;
      DraftController& controller = speculator.controller();
      controller.RecordOutcome(guesses, std::span(text).subspan(request.draft.known));
      controller.RecordStep(1 + guesses.verified, seconds * noise());
      controller.EndRound();
      ++rounds;
      drafted_rounds += guesses.verified > 0;
    }
    return (std::ssize(text) - first) / (now - start);
  }

  double (*step_seconds)(int64_t);
  std::function<int32_t(int64_t)> truth = [](int64_t position) { return position; };
  std::function<double()> noise = [] { return 1; };
  double accuracy = 1;
  double guess_seconds = 0;
  double catch_up_seconds = 0;  // For each token since the last call.

  std::mt19937 random;
  double now = 0;
  Tokens text = {0};
  Speculator speculator;
  DraftRequest request;
  int64_t rounds = 0;
  int64_t drafted_rounds = 0;
};

TEST(Controller, ComesNearTheBestFixedLength) {
  for (const auto cost : {Stairs, Flat}) {
    for (const double accuracy : {0.5, 0.8, 0.95, 1.0}) {
      for (const double guess_seconds : {0.0, 0.1}) {
        double best = 1;
        double tokens = 1;
        for (int64_t length = 1; length <= kMostDrafts; ++length) {
          tokens += std::pow(accuracy, length);
          best = std::max(best, tokens / (cost(1 + length) + length * guess_seconds));
        }
        Simulation world(cost);
        world.accuracy = accuracy;
        world.guess_seconds = guess_seconds;
        EXPECT_GT(world.Run(4000), 0.9 * best) << accuracy << ", " << guess_seconds;
      }
    }
  }
}

TEST(Controller, SwitchesOffWhenGuessesAreWrongAndOnWhenTheyAreRight) {
  Simulation world(Stairs);
  world.guess_seconds = 0.1;
  EXPECT_GT(world.Run(500), 2);
  world.accuracy = 0;
  world.Run(100);
  EXPECT_GT(world.Run(2000), 0.98);
  EXPECT_LT(world.drafted_rounds, world.rounds / 10);
  world.accuracy = 1;
  world.Run(300);
  EXPECT_GT(world.Run(500), 2);
}

TEST(Controller, SwitchesOffWhenEvenRightGuessesDoNotPay) {
  Simulation dear_rows(Proportional);
  dear_rows.guess_seconds = 0.05;
  Simulation dear_guesses(Flat);
  dear_guesses.guess_seconds = 1.5;
  Simulation dear_return(Stairs);
  dear_return.accuracy = 0;
  dear_return.catch_up_seconds = 0.3;
  for (Simulation* world : {&dear_rows, &dear_guesses, &dear_return}) {
    world->Run(100);
    EXPECT_GT(world->Run(3000), 0.97);
    EXPECT_LT(world->drafted_rounds, world->rounds / 10);
  }
}

TEST(Controller, IsNotMisledByAStall) {
  for (int stalled = 0; stalled < 6; ++stalled) {
    Simulation world(Stairs);
    world.noise = [&, round = 0]() mutable {
      return round++ == stalled ? 20 : std::uniform_real_distribution(1.0, 1.15)(world.random);
    };
    EXPECT_GT(world.Run(1000), 2.5) << stalled;
  }
}

TEST(Controller, LetsLookupCostNothingOnNewTextAndRunOnACopy) {
  Simulation world(Stairs);
  world.speculator.Load(MakeLookupDrafter(), 0);
  EXPECT_DOUBLE_EQ(world.Run(300), 1);
  world.truth = [&](int64_t) { return world.random() % 50; };  // Every match misleads.
  EXPECT_GT(world.Run(2000), 0.98);
  const int64_t start = std::ssize(world.text);
  world.truth = [&](int64_t at) { return (at - start) % 40 == 39 ? 1000 + at : at - start; };
  EXPECT_GT(world.Run(280), 2.2);
}

TEST(Speculator, SwitchesOffADrafterThatGivesNaN) {
  class Broken final : public Drafter {
    std::string name() const override { return "broken"; }
    int64_t reach() const override { return 2; }
    absl::Status Propose(std::span<Draft> batch) override {
      batch[0].Add(1);
      return batch[0].Draw(std::vector(100, std::numeric_limits<float>::quiet_NaN()));
    }
  };
  Speculator speculator;
  speculator.Load(std::make_unique<Broken>(), 2);
  Sampler sampler = Sampler::Create({}).value();
  Tokens text = {5};
  DraftRequest request = {.draft = {.text = &text, .known = 1, .wanted = 2, .sampler = &sampler}};
  DraftRequest* const batch[] = {&request};
  speculator.Propose(batch, kVocabulary);
  EXPECT_FALSE(speculator.active());
  EXPECT_THAT(speculator.failure(), testing::AllOf(HasSubstr("'broken'"), HasSubstr("nan")));
  EXPECT_EQ(request.guesses.verified, 0);
  EXPECT_THAT(text, ElementsAre(5));
}

}  // namespace
}  // namespace lathe
