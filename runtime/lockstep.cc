#include "runtime/lockstep.h"

#include "absl/cleanup/cleanup.h"
#include "runtime/experts/look_ahead.h"
#include "runtime/experts/slot_cache.h"
#include "support/status.h"

namespace lathe {

Lockstep::Lockstep(const Program& program, DeviceSet& devices, Executor& executor, SlotCache* slots,
                   LookAhead* look_ahead)
    : program_(program),
      devices_(devices),
      executor_(executor),
      workspace_(executor.workspace()),
      slots_(slots),
      look_ahead_(look_ahead) {}

absl::Status Lockstep::Run(const Phase& phase, std::span<const Chunk> sweep, Open open,
                           Deliver deliver) {
  phase_ = &phase;
  sweep_ = sweep;
  next_ = 0;
  const bool guessing = look_ahead_ != nullptr && !watched();
  guesses_ = guessing ? BeginGuessing() : GuessForm::kNone;
  // The rows of several chunks take memory that the slots have only lent.
  const absl::Cleanup give_back = [&] {
    if (sweep.size() > 1) workspace_.FreeCpuRows();
  };
  absl::Cleanup fail = [&] {
    // A recording must never be destroyed while it runs. The first error is the one to report.
    devices_.Wait().IgnoreError();
    if (slots_) slots_->Abandon();
    if (guessing) look_ahead_->EndStep(/*succeeded=*/false);
  };

  RETURN_IF_ERROR(Prepare(open));
  // With resident experts and no guess, nothing on the host needs to know the routing.
  if (slots_ || guesses_ != GuessForm::kNone) RETURN_IF_ERROR(RunExpertLayers());
  for (size_t chunk = 0; chunk < sweep.size(); ++chunk) {
    RETURN_IF_ERROR(RunChunk(chunk, next_, std::ssize(phase.launches)));
    ASSIGN_OR_RETURN(const std::byte* const results, workspace_.FetchResults());
    RETURN_IF_ERROR(workspace_.FetchTaps(sweep[chunk]));
    RETURN_IF_ERROR(devices_.Wait());  // So a fault shows in the step that caused it.
    RETURN_IF_ERROR(deliver(sweep[chunk], results));
  }
  std::move(fail).Cancel();
  if (guessing) look_ahead_->EndStep(/*succeeded=*/true);
  return absl::OkStatus();
}

absl::Status Lockstep::Prepare(Open open) {
  for (size_t chunk = 0; chunk < sweep_.size(); ++chunk) {
    RETURN_IF_ERROR(open(chunk));
    RETURN_IF_ERROR(executor_.Lap({.name = "cache pages"}));
    // After the pages, so that a step which the cache has no room for costs no arena.
    if (chunk == 0) RETURN_IF_ERROR(executor_.Reserve(*phase_, sweep_));
    workspace_.Select(chunk);
    RETURN_IF_ERROR(workspace_.Upload(sweep_[chunk]));
    RETURN_IF_ERROR(executor_.Lap({.name = "inputs"}));
  }
  return absl::OkStatus();
}

// Look-ahead sees the sweep as one step, with its chunks' rows end to end.
GuessForm Lockstep::BeginGuessing() {
  wanted_.clear();
  int32_t rows = 0;
  for (const Chunk& chunk : sweep_) {
    if (phase_ == &program_.prefill) {
      for (const int32_t row : chunk.wanted) wanted_.push_back(rows + row);
    } else if (!chunk.wanted.empty()) {
      for (int32_t row = 0; row < chunk.rows(); ++row) wanted_.push_back(rows + row);
    }
    rows += static_cast<int32_t>(chunk.rows());
  }
  return look_ahead_->BeginStep(*phase_, rows, wanted_);
}

absl::Status Lockstep::RunExpertLayers() {
  auto guess = phase_->guesses.begin();
  const auto guess_before = [&](int64_t launch) -> absl::Status {
    for (; guess != phase_->guesses.end() && guess->ids.launch < launch; ++guess) {
      if (guess->form <= guesses_) RETURN_IF_ERROR(TakeGuess(*guess));
    }
    return absl::OkStatus();
  };
  for (const Fetch& fetch : phase_->fetches) {
    RETURN_IF_ERROR(guess_before(fetch.ids.launch));
    RETURN_IF_ERROR(ReadIds(fetch.ids));
    if (slots_) slots_->Fetch(fetch.ids.layer, ids_);
    if (guesses_ != GuessForm::kNone) {
      const auto [used, wasted] = slots_ ? slots_->hint_outcome() : SlotCache::HintOutcome();
      look_ahead_->Routed(fetch.ids.layer, ids_, used, wasted);
    }
    RETURN_IF_ERROR(executor_.Lap({.name = "routing"}));
    if (!slots_) continue;
    RETURN_IF_ERROR(guess_before(fetch.first));
    RETURN_IF_ERROR(AdvanceTo(fetch.first));
    RETURN_IF_ERROR(RunLoop(fetch));
    next_ = fetch.end;
  }
  return absl::OkStatus();
}

absl::Status Lockstep::TakeGuess(const Guess& guess) {
  RETURN_IF_ERROR(ReadIds(guess.ids));
  const std::vector<int32_t> hints = look_ahead_->Guessed(guess.ids.layer, guess.form, ids_,
                                                          executor_.TakeGuessSeconds(guess.form));
  if (slots_ && !hints.empty()) slots_->Hint(guess.ids.layer, hints);
  return executor_.Lap({.name = "routing"});
}

absl::Status Lockstep::RunLoop(const Fetch& fetch) {
  if (!watched()) return RunWaves(fetch.first, fetch.end);
  // A watcher sees each launch once, and whole. So each has waves of its own, and reads anew.
  for (int64_t launch = fetch.first; launch < fetch.end; ++launch) {
    if (!ReadsTables(program_, phase_->launches[launch])) {
      RETURN_IF_ERROR(RunChunk(0, launch, launch + 1));
      continue;
    }
    if (launch > fetch.first) slots_->Fetch(fetch.ids.layer, ids_);
    RETURN_IF_ERROR(Watch(launch, [&] { return RunWaves(launch, launch + 1); }));
  }
  return absl::OkStatus();
}

absl::Status Lockstep::RunWaves(int64_t first, int64_t end) {
  for (bool again = false;; again = true) {
    // The wave before gives up its slots, and what arrives meanwhile makes the next one larger.
    if (again) RETURN_IF_ERROR(devices_.Wait());
    ASSIGN_OR_RETURN(const bool more, slots_->NextWave());
    RETURN_IF_ERROR(executor_.Lap({.name = "expert reads"}));
    if (!more) return absl::OkStatus();
    for (size_t chunk = 0; chunk < sweep_.size(); ++chunk) {
      workspace_.Select(chunk);
      RETURN_IF_ERROR(executor_.Run(sweep_[chunk], {.first = first, .end = end, .again = again}));
    }
  }
}

absl::Status Lockstep::AdvanceTo(int64_t launch) {
  for (size_t chunk = 0; chunk < sweep_.size(); ++chunk) {
    RETURN_IF_ERROR(RunChunk(chunk, next_, launch));
  }
  next_ = launch;
  return absl::OkStatus();
}

absl::Status Lockstep::ReadIds(const ExpertIds& place) {
  RETURN_IF_ERROR(AdvanceTo(place.launch + 1));
  const Launch& launch = phase_->launches[place.launch];
  ids_.clear();
  for (size_t chunk = 0; chunk < sweep_.size(); ++chunk) {
    workspace_.Select(chunk);
    RETURN_IF_ERROR(workspace_.AppendIds(launch, launch.bindings[place.binding],
                                         program_.expert_layers[place.layer], ids_));
  }
  return absl::OkStatus();
}

absl::Status Lockstep::RunChunk(size_t chunk, int64_t first, int64_t end) {
  workspace_.Select(chunk);
  if (!watched()) return executor_.Run(sweep_[chunk], {first, end, guesses_});
  for (int64_t launch = first; launch < end; ++launch) {
    RETURN_IF_ERROR(
        Watch(launch, [&] { return executor_.Run(sweep_[chunk], {launch, launch + 1}); }));
  }
  return absl::OkStatus();
}

absl::Status Lockstep::Watch(int64_t launch, absl::FunctionRef<absl::Status()> run) {
  const Launch& own = phase_->launches[launch];
  if (own.guess != GuessForm::kNone || workspace_.RowsOf(own) == 0) return run();
  const Chunk& rows = own.wanted_rows ? workspace_.wanted() : sweep_.front();
  Device& device = devices_[program_.kernels[own.kernel].device];
  return watcher_({program_, own, rows, workspace_, device}, [&] {
    RETURN_IF_ERROR(run());
    return device.Wait();
  });
}

}  // namespace lathe
