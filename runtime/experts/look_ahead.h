// The host's side of router look-ahead: which guesses a step makes, which experts they hint at, and
// how good they turn out to be. It only watches routing, and cannot change it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "lathe/options.h"
#include "lathe/telemetry.h"
#include "runtime/experts/hint_trial.h"
#include "runtime/program.h"

namespace lathe {

// Refuses, by name, the options of look-ahead that this program cannot follow.
absl::Status CheckLookAhead(const Program& program, const RunOptions& options);

// For one thread at a time. A `layer` is an index into Program::expert_layers, and `ids` are
// ExpertLayer::used for each row, best first.
//
//   const GuessForm form = look_ahead.BeginStep(phase, rows, wanted);
//   ...  // Launches and guesses up to `form`.
//   cache.Hint(layer, look_ahead.Guessed(layer, guess.form, ids, seconds));
//   ...
//   cache.Fetch(layer, ids);
//   look_ahead.Routed(layer, ids, used, wasted);
//   ...
//   look_ahead.EndStep(status.ok());
class LookAhead {
 public:
  using Clock = std::function<double()>;  // In seconds.

  // Null if there is nothing to do: it is off, the program makes no guess, or "auto" finds all
  // experts resident. The options must have passed CheckLookAhead, and the program must outlive the
  // result. With no clock, it uses the system's steady one.
  static std::unique_ptr<LookAhead> Create(const Program& program, const RunOptions& options,
                                           bool streamed, Clock clock = nullptr);

  // The last form that the step is to run. With kNone it need report nothing but its end. `wanted`
  // are the indexes of the rows that want logits, on which alone the last layers may run.
  GuessForm BeginStep(const Phase& phase, int64_t rows, std::span<const int32_t> wanted);

  // Takes a guess, whose launches took `seconds`. Gives the experts to prefetch, if any: each once,
  // the likeliest first.
  std::vector<int32_t> Guessed(int64_t layer, GuessForm form, std::span<const int32_t> ids,
                               double seconds);

  // Scores the layer's guesses against its router's choice, and notes what became of its hints.
  void Routed(int64_t layer, std::span<const int32_t> ids, int64_t hints_used = 0,
              int64_t hints_wasted = 0);

  void EndStep(bool succeeded);

  // What has been counted since the last call.
  PilotTelemetry Drain();

 private:
  enum class Mode : uint8_t { kAuto, kMeasure, kTwoStep, kHint };

  // A guess that waits for its router.
  struct Open {
    std::vector<int32_t> ids;
    double seconds = 0;
    double made = 0;  // By the clock.
  };
  using Key = std::pair<GuessForm, int64_t>;  // And the layer.

  LookAhead(const Program& program, const RunOptions& options, bool streamed, Clock clock);

  GuessForm LastForm() const;
  PilotScore& ScoreOf(GuessForm form, int64_t layer);
  void Score(const Key& key, const Open& guess, std::span<const int32_t> routed);

  const Program& program_;
  std::string mode_name_;
  Mode mode_;
  bool streamed_;
  int64_t ranks_;  // That are hinted at.
  int64_t max_rows_;
  Clock clock_;
  HintTrial trial_;
  int64_t switches_ = 0;
  std::map<Key, PilotScore> scores_;  // By the model's number of the layer.

  // Of the step.
  int64_t rows_ = 0;
  std::vector<int32_t> wanted_;
  bool hinting_ = false;
  double began_ = 0;
  std::map<Key, Open> open_;
};

}  // namespace lathe
