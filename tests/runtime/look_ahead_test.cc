#include "runtime/experts/look_ahead.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

namespace lathe {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Ids = std::vector<int32_t>;
using enum GuessForm;

// Layers 4, 5 and 6 take 3 of 8 experts. Each but the first is guessed, in both forms.
Program Guessing() {
  Program program;
  for (int64_t i = 0; i < 3; ++i) {
    program.expert_layers.push_back({.layer = 4 + i, .experts = 8, .used = 3});
    if (i == 0) continue;
    program.decode.guesses.push_back({{.layer = i}, kOneStep});
    program.decode.guesses.push_back({{.layer = i}, kTwoStep});
  }
  return program;
}

class LookAheadTest : public ::testing::Test {
 protected:
  void Start(std::string mode, bool streamed = true) {
    options_.pilot = std::move(mode);
    pilot_ = LookAhead::Create(program_, options_, streamed, [this] { return now_; });
  }

  GuessForm Begin(int64_t rows, const Ids& wanted = {}) {
    return pilot_->BeginStep(program_.decode, rows, wanted);
  }

  // Runs steps of one row, whose length depends on whether they hint. Gives how many did.
  int Steps(int count, const std::function<double(bool hinted)>& seconds) {
    int hinted_steps = 0;
    for (int i = 0; i < count; ++i) {
      const Ids ids = {0, 1, 2};
      const bool hinted = Begin(1) != kNone && !pilot_->Guessed(1, kOneStep, ids, 0).empty();
      now_ += seconds(hinted);
      pilot_->Routed(1, ids);
      pilot_->EndStep(true);
      hinted_steps += hinted ? 1 : 0;
    }
    return hinted_steps;
  }

  Program program_ = Guessing();
  RunOptions options_;
  double now_ = 0;
  std::unique_ptr<LookAhead> pilot_;
};

TEST_F(LookAheadTest, DoesNothingWhenItCannotHelp) {
  Start("off");
  EXPECT_EQ(pilot_, nullptr);
  Start("auto", /*streamed=*/false);
  EXPECT_EQ(pilot_, nullptr);
  Start("hint", /*streamed=*/false);
  EXPECT_EQ(Begin(1), kOneStep);
  EXPECT_THAT(pilot_->Guessed(1, kOneStep, Ids{0, 1, 2}, 0), IsEmpty());
}

TEST_F(LookAheadTest, ScoresEachFormAndLayer) {
  Start("Two_Step");
  ASSERT_EQ(Begin(2), kTwoStep);
  pilot_->Routed(0, Ids{0, 1, 2, 0, 1, 2});
  EXPECT_THAT(pilot_->Guessed(1, kOneStep, Ids{1, 2, 3, 4, 5, 6}, 0.25), IsEmpty());
  now_ += 1;
  pilot_->Guessed(1, kTwoStep, Ids{1, 2, 3, 4, 0, 7}, 0.5);
  now_ += 2;
  pilot_->Routed(1, Ids{3, 1, 2, 7, 4, 0});
  pilot_->Guessed(2, kOneStep, Ids{0, 1, 2, 0, 1, 2}, 0.25);
  now_ += 4;
  pilot_->Routed(2, Ids{5, 6, 7, 5, 6, 1});
  pilot_->EndStep(true);

  const PilotTelemetry told = pilot_->Drain();
  EXPECT_EQ(told.mode, "two-step");
  ASSERT_EQ(told.forms.size(), 2);
  const PilotScore& one = told.forms[0].overall;
  EXPECT_EQ(one.calls, 2);
  EXPECT_EQ(one.rows, 4);
  EXPECT_EQ(one.recall(), 5.0 / 12);
  EXPECT_EQ(one.precision(), 5.0 / 12);
  EXPECT_EQ(one.exact_row_rate(), 0.25);
  EXPECT_THAT(one.rank_hits, ElementsAre(2, 2, 1));
  EXPECT_EQ(one.predictor_seconds, 0.5);
  EXPECT_EQ(one.lead_seconds, 7);
  ASSERT_EQ(told.forms[0].layers.size(), 2);
  EXPECT_EQ(told.forms[0].layers[1].layer, 6);
  EXPECT_EQ(told.forms[0].layers[1].score.matched, 1);
  EXPECT_EQ(told.forms[1].overall.exact_row_rate(), 1);
  EXPECT_EQ(told.forms[1].overall.lead_seconds, 2);

  EXPECT_EQ(pilot_->Drain().forms[0].overall.calls, 0);
}

TEST_F(LookAheadTest, ScoresOnlyTheRowsThatTheRouterSaw) {
  Start("measure");
  Begin(3, {2});
  pilot_->Guessed(2, kOneStep, Ids{0, 1, 2, 0, 1, 2, 5, 6, 7}, 0);
  pilot_->Routed(2, Ids{7, 6, 5});
  pilot_->EndStep(true);
  const PilotScore score = pilot_->Drain().forms[0].overall;
  EXPECT_EQ(score.rows, 1);
  EXPECT_EQ(score.exact_rows, 1);
}

TEST_F(LookAheadTest, CountsWhatItSkipsAndAbandons) {
  Start("measure");
  EXPECT_EQ(Begin(9), kNone);
  pilot_->EndStep(true);
  EXPECT_EQ(Begin(8), kOneStep);
  pilot_->Guessed(1, kOneStep, Ids(24), 0);
  pilot_->EndStep(false);
  // The failed step's guess is not held against the next step's routing.
  Begin(1);
  pilot_->Routed(1, Ids{0, 1, 2});
  pilot_->EndStep(true);

  const PilotTelemetry told = pilot_->Drain();
  ASSERT_EQ(told.forms.size(), 1);
  EXPECT_EQ(told.forms[0].overall.skipped_wide_calls, 2);
  EXPECT_EQ(told.forms[0].overall.skipped_wide_rows, 18);
  EXPECT_EQ(told.forms[0].overall.abandoned, 1);
  EXPECT_EQ(told.forms[0].overall.calls, 0);
}

TEST_F(LookAheadTest, HintsAtTheFirstRanksOfEveryRow) {
  options_.pilot_k = 2;
  Start("hint");
  Begin(2);
  EXPECT_THAT(pilot_->Guessed(1, kOneStep, Ids{5, 1, 2, 3, 5, 7}, 0), ElementsAre(5, 3, 1));
  pilot_->Routed(1, Ids{5, 3, 0, 5, 3, 0}, /*hints_used=*/2, /*hints_wasted=*/1);
  pilot_->EndStep(true);
  const PilotTelemetry told = pilot_->Drain();
  EXPECT_TRUE(told.hinting);
  EXPECT_EQ(told.forms[0].layers[0].score.hints_used, 2);
  EXPECT_EQ(told.forms[0].overall.hints_wasted, 1);
}

TEST_F(LookAheadTest, AutoHintsOnlyWhileHintsPay) {
  constexpr int kTrial = 2 * HintTrial::kLeastPairs;
  constexpr int kRest = HintTrial::kShortestRest;
  const auto paying = [](bool hinted) { return hinted ? 0.08 : 0.1; };
  const auto costing = [](bool hinted) { return hinted ? 0.12 : 0.1; };
  Start("auto");
  EXPECT_EQ(Steps(kTrial, paying), kTrial / 2);
  EXPECT_TRUE(pilot_->Drain().hinting);
  EXPECT_EQ(Steps(kRest, paying), kRest);

  EXPECT_EQ(Steps(kTrial, costing), kTrial / 2);
  const PilotTelemetry told = pilot_->Drain();
  EXPECT_FALSE(told.hinting);
  EXPECT_EQ(told.switches, 1);
  EXPECT_EQ(Steps(kRest, costing), 0);
  // A verdict that is confirmed lasts longer.
  EXPECT_EQ(Steps(kTrial + 2 * kRest, costing), kTrial / 2);

  EXPECT_EQ(Steps(kTrial + kRest, paying), kTrial / 2 + kRest);
}

TEST_F(LookAheadTest, AutoTakesNeitherDriftNorNoiseForAGain) {
  Start("auto");
  double seconds = 1;
  Steps(2 * HintTrial::kMostPairs, [&](bool) { return seconds *= 0.95; });
  EXPECT_FALSE(pilot_->Drain().hinting);

  // The standard fixes this generator's numbers, but not a distribution's.
  std::minstd_rand random;
  const auto noise = [&] { return 0.85 + 0.3 * static_cast<double>(random() % 1000) / 1000; };
  Start("auto");
  EXPECT_LT(Steps(5000, [&](bool hinted) { return noise() * (hinted ? 1.03 : 1); }), 500);
  Start("auto");
  EXPECT_GT(Steps(5000, [&](bool hinted) { return noise() * (hinted ? 0.85 : 1); }), 4500);
}

TEST_F(LookAheadTest, AutoComparesOnlyWholeStepsOfOneWidth) {
  Start("auto");
  for (int i = 0; i < 8 * HintTrial::kLeastPairs; ++i) {
    const int64_t rows = std::array{1, 4, 100}[i % 3];
    const bool hinted = Begin(rows) != kNone;
    const bool fails = i % 5 == 0;
    now_ += static_cast<double>(rows) * (hinted ? (fails ? 50 : 0.9) : 1);
    pilot_->EndStep(!fails);
  }
  EXPECT_TRUE(pilot_->Drain().hinting);
}

TEST_F(LookAheadTest, RefusesConflictsByName) {
  const auto refusal = [&] { return std::string(CheckLookAhead(program_, options_).message()); };
  options_.pilot_k = 4;
  EXPECT_THAT(refusal(), HasSubstr("--pilot-k 4 is above"));
  options_.pilot_k = 3;
  EXPECT_EQ(refusal(), "");
  options_.pilot = "two-step";
  EXPECT_THAT(refusal(), HasSubstr("no shared expert"));
  options_.pilot = "hint";
  program_.decode.guesses.clear();
  EXPECT_THAT(refusal(), HasSubstr("without the pass look-ahead"));
  program_.expert_layers.clear();
  EXPECT_THAT(refusal(), HasSubstr("--pilot hint needs routed experts"));
}

}  // namespace
}  // namespace lathe
