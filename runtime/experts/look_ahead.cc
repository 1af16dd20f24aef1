#include "runtime/experts/look_ahead.h"

#include <algorithm>

#include "support/names.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe {
namespace {

int64_t TopK(const Program& program) {
  int64_t most = 0;
  for (const ExpertLayer& layer : program.expert_layers) most = std::max(most, layer.used);
  return most;
}

// Whether some matrix is multiplied while a layer's routed experts are on their way.
bool HasSharedExpert(const Program& program) {
  const auto is_matrix = [&](const Binding& binding) {
    return binding.kind == Binding::Kind::kWeight && program.weights[binding.value].rows > 1;
  };
  for (const Fetch& fetch : program.decode.fetches) {
    for (int64_t i = fetch.ids.launch + 1; i < fetch.first; ++i) {
      const Launch& launch = program.decode.launches[i];
      if (launch.guess == GuessForm::kNone && std::ranges::any_of(launch.bindings, is_matrix)) {
        return true;
      }
    }
  }
  return false;
}

void Add(const PilotScore& part, PilotScore& sum) {
  for (const auto count :
       {&PilotScore::calls, &PilotScore::rows, &PilotScore::predicted, &PilotScore::routed,
        &PilotScore::matched, &PilotScore::exact_rows, &PilotScore::skipped_wide_calls,
        &PilotScore::skipped_wide_rows, &PilotScore::abandoned, &PilotScore::hints_used,
        &PilotScore::hints_wasted}) {
    sum.*count += part.*count;
  }
  sum.predictor_seconds += part.predictor_seconds;
  sum.lead_seconds += part.lead_seconds;
  sum.rank_hits.resize(std::max(sum.rank_hits.size(), part.rank_hits.size()));
  for (size_t i = 0; i < part.rank_hits.size(); ++i) sum.rank_hits[i] += part.rank_hits[i];
}

}  // namespace

absl::Status CheckLookAhead(const Program& program, const RunOptions& options) {
  const int64_t top_k = TopK(program);
  if (top_k > 0 && options.pilot_k > top_k) {
    return Invalid("--pilot-k ", options.pilot_k, " is above the model's top-k, as a token takes ",
                   top_k, " experts; pass --pilot-k ", top_k, " or less");
  }
  const std::string mode = NormalizeName(options.pilot);
  if (mode == "auto" || mode == "off") return absl::OkStatus();
  if (top_k == 0) {
    return Invalid("--pilot ", mode, " needs routed experts that can be streamed, and this model ",
                   "has none, or was compiled without the pass stream-experts; leave --pilot out");
  }
  if (mode == "two-step" && !HasSharedExpert(program)) {
    return Invalid("--pilot two-step adds the shared expert's output, and this model has no ",
                   "shared expert; use --pilot measure");
  }
  if (program.decode.guesses.empty()) {
    return Invalid("--pilot ", mode, " needs a router that can be guessed from the layer before, ",
                   "and this model has none, or was compiled without the pass look-ahead; leave ",
                   "--pilot out");
  }
  return absl::OkStatus();
}

std::unique_ptr<LookAhead> LookAhead::Create(const Program& program, const RunOptions& options,
                                             bool streamed, Clock clock) {
  const std::string mode = NormalizeName(options.pilot);
  if (mode == "off" || (mode == "auto" && !streamed) || program.decode.guesses.empty()) {
    return nullptr;
  }
  if (!clock) clock = SteadySeconds;
  return std::unique_ptr<LookAhead>(new LookAhead(program, options, streamed, std::move(clock)));
}

LookAhead::LookAhead(const Program& program, const RunOptions& options, bool streamed, Clock clock)
    : program_(program),
      mode_name_(NormalizeName(options.pilot)),
      mode_(mode_name_ == "measure"    ? Mode::kMeasure
            : mode_name_ == "two-step" ? Mode::kTwoStep
            : mode_name_ == "hint"     ? Mode::kHint
                                       : Mode::kAuto),
      streamed_(streamed),
      // The later ranks are wrong most often, and each wrong hint costs a whole read.
      ranks_(options.pilot_k > 0 ? options.pilot_k : (TopK(program) + 1) / 2),
      max_rows_(options.pilot_max_rows),
      clock_(std::move(clock)) {}

GuessForm LookAhead::LastForm() const {
  return mode_ == Mode::kTwoStep ? GuessForm::kTwoStep : GuessForm::kOneStep;
}

PilotScore& LookAhead::ScoreOf(GuessForm form, int64_t layer) {
  const ExpertLayer& target = program_.expert_layers[layer];
  PilotScore& score = scores_[{form, target.layer}];
  if (std::ssize(score.rank_hits) < target.used) score.rank_hits.resize(target.used);
  return score;
}

GuessForm LookAhead::BeginStep(const Phase& phase, int64_t rows, std::span<const int32_t> wanted) {
  rows_ = rows;
  hinting_ = false;
  if (rows > max_rows_) {
    for (const Guess& guess : phase.guesses) {
      if (guess.form > LastForm()) continue;
      PilotScore& score = ScoreOf(guess.form, guess.ids.layer);
      ++score.skipped_wide_calls;
      score.skipped_wide_rows += rows;
    }
    return GuessForm::kNone;
  }
  wanted_.assign(wanted.begin(), wanted.end());
  hinting_ = mode_ == Mode::kAuto ? trial_.Hints(rows) : mode_ == Mode::kHint && streamed_;
  began_ = clock_();
  // Guessing is part of the price of hints, so the steps that they compete with make no guess.
  return mode_ == Mode::kAuto && !hinting_ ? GuessForm::kNone : LastForm();
}

std::vector<int32_t> LookAhead::Guessed(int64_t layer, GuessForm form, std::span<const int32_t> ids,
                                        double seconds) {
  if (ids.empty()) return {};
  open_[{form, layer}] = {{ids.begin(), ids.end()}, seconds, clock_()};
  std::vector<int32_t> hints;
  if (!hinting_) return hints;
  const int64_t used = program_.expert_layers[layer].used;
  for (int64_t rank = 0; rank < std::min(ranks_, used); ++rank) {
    for (int64_t i = rank; i < std::ssize(ids); i += used) {
      if (std::ranges::find(hints, ids[i]) == hints.end()) hints.push_back(ids[i]);
    }
  }
  return hints;
}

void LookAhead::Routed(int64_t layer, std::span<const int32_t> ids, int64_t hints_used,
                       int64_t hints_wasted) {
  if (hints_used + hints_wasted > 0) {
    PilotScore& score = ScoreOf(GuessForm::kOneStep, layer);
    score.hints_used += hints_used;
    score.hints_wasted += hints_wasted;
  }
  if (ids.empty()) return;
  for (const GuessForm form : {GuessForm::kOneStep, GuessForm::kTwoStep}) {
    if (const auto guess = open_.extract({form, layer})) Score(guess.key(), guess.mapped(), ids);
  }
}

void LookAhead::Score(const Key& key, const Open& guess, std::span<const int32_t> routed) {
  const int64_t used = program_.expert_layers[key.second].used;
  const int64_t rows = std::ssize(routed) / used;
  PilotScore& score = ScoreOf(key.first, key.second);
  ++score.calls;
  score.rows += rows;
  score.predicted += rows * used;
  score.routed += rows * used;
  score.predictor_seconds += guess.seconds;
  score.lead_seconds += clock_() - guess.made;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t guessed_row = guess.ids.size() == routed.size() ? row : wanted_[row];
    const std::span<const int32_t> chosen = routed.subspan(row * used, used);
    int64_t matched = 0;
    for (int64_t rank = 0; rank < used; ++rank) {
      if (std::ranges::find(chosen, guess.ids[guessed_row * used + rank]) == chosen.end()) continue;
      ++score.rank_hits[rank];
      ++matched;
    }
    score.matched += matched;
    score.exact_rows += matched == used ? 1 : 0;
  }
}

void LookAhead::EndStep(bool succeeded) {
  for (const auto& [key, guess] : open_) ++ScoreOf(key.first, key.second).abandoned;
  open_.clear();
  if (mode_ != Mode::kAuto || !succeeded || rows_ > max_rows_) return;
  const bool paid = trial_.pays();
  trial_.Record(rows_, clock_() - began_);
  switches_ += trial_.pays() != paid ? 1 : 0;
}

PilotTelemetry LookAhead::Drain() {
  PilotTelemetry telemetry;
  telemetry.mode = mode_name_;
  telemetry.hinting = mode_ == Mode::kAuto ? trial_.pays() : mode_ == Mode::kHint && streamed_;
  telemetry.k = ranks_;
  telemetry.switches = std::exchange(switches_, 0);
  telemetry.forms.emplace_back().name = "one-step";
  if (mode_ == Mode::kTwoStep) telemetry.forms.emplace_back().name = "two-step";
  for (auto& [key, score] : std::exchange(scores_, {})) {
    PilotForm& form = telemetry.forms[key.first == GuessForm::kTwoStep ? 1 : 0];
    Add(score, form.overall);
    form.layers.push_back({key.second, std::move(score)});
  }
  return telemetry;
}

}  // namespace lathe
