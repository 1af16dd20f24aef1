#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

// Enough for each row count of decode, in both of its forms, beside a few prompts.
constexpr size_t kMaxScripts = 32;

}  // namespace

Executor::Executor(const Program& program, DeviceSet& devices,
                   std::span<const DeviceAddress> weights, std::vector<LoadedKernel> kernels)
    : program_(program),
      devices_(devices),
      kernels_(std::move(kernels)),
      workspace_(program, devices, weights) {}

absl::Status Executor::Reserve(const Phase& phase, std::span<const Chunk> sweep) {
  // No chunk may displace the script of another, which could still be running.
  most_scripts_ = std::max(kMaxScripts, sweep.size());
  for (auto& [form, seconds] : guess_seconds_) seconds = 0;
  return workspace_.Reserve(phase, sweep, [this] { scripts_.clear(); });
}

absl::Status Executor::ReserveJournal(std::span<Chunk> chunks) {
  return workspace_.ReserveJournal(chunks, [this] { scripts_.clear(); });
}

absl::Status Executor::Replay(const Phase& phase, const Chunk& chunk) {
  RETURN_IF_ERROR(Reserve(phase, {&chunk, 1}));
  absl::Status status = workspace_.Upload(chunk);
  if (status.ok()) status = Run(chunk, {.end = std::ssize(phase.launches), .again = true});
  status.Update(devices_.Wait());
  return status;
}

std::span<const Launch> Executor::LaunchesOf(const Stretch& stretch) const {
  return std::span(workspace_.shape().phase->launches)
      .subspan(stretch.first, stretch.end - stretch.first);
}

bool Executor::Runs(const Launch& launch, const Stretch& stretch) const {
  if (workspace_.shape().journal.replays && !TouchesState(program_, launch)) return false;
  return launch.guess <= stretch.guesses && workspace_.RowsOf(launch) > 0;
}

absl::Status Executor::Run(const Chunk& chunk, const Stretch& stretch) {
  const std::span<const Launch> launches = workspace_.shape().phase->launches;
  const auto runs = [&](const Launch& launch) { return Runs(launch, stretch); };
  for (Stretch run = stretch; run.first < stretch.end; run.first = run.end) {
    const Launch& head = launches[run.first];
    run.end = run.first + 1;
    if (head.guess > stretch.guesses) continue;
    const int64_t device = program_.kernels[head.kernel].device;
    const auto joins = [&](const Launch& launch) {
      return launch.guess > stretch.guesses ||
             (program_.kernels[launch.kernel].device == device && launch.transfers.empty() &&
              launch.guess == head.guess);
    };
    while (run.end < stretch.end && joins(launches[run.end])) ++run.end;
    // A later launch may count on this transfer, even if the run itself has no rows.
    if (!stretch.again && std::ranges::any_of(launches.subspan(run.first), runs)) {
      RETURN_IF_ERROR(Transfer(head, device));
    }
    if (std::ranges::none_of(LaunchesOf(run), runs)) continue;
    RETURN_IF_ERROR(head.guess == GuessForm::kNone ? RunOn(device, run, chunk)
                                                   : RunGuess(device, run, chunk));
  }
  return absl::OkStatus();
}

absl::Status Executor::RunOn(int64_t device, const Stretch& run, const Chunk& chunk) {
  if (profile_) {
    for (const Launch& launch : LaunchesOf(run)) {
      if (!Runs(launch, run)) continue;
      const Chunk& own = launch.wanted_rows ? workspace_.wanted() : chunk;
      RETURN_IF_ERROR(RunStages(launch, own, device, run.again));
    }
  } else if (device > 0) {
    return RunOnGpu(run, devices_[device]);
  } else {
    RunOnCpu(run);
  }
  return absl::OkStatus();
}

// The host is about to wait for the guess anyway. Waiting first keeps earlier work out of its time.
absl::Status Executor::RunGuess(int64_t device, const Stretch& run, const Chunk& chunk) {
  RETURN_IF_ERROR(devices_[device].Wait());
  const Profile::Clock::time_point begin = Profile::Clock::now();
  RETURN_IF_ERROR(RunOn(device, run, chunk));
  RETURN_IF_ERROR(devices_[device].Wait());
  guess_seconds_[LaunchesOf(run).front().guess] +=
      std::chrono::duration<double>(Profile::Clock::now() - begin).count();
  return absl::OkStatus();
}

absl::Status Executor::Transfer(const Launch& launch, int64_t device) {
  // The launch that picks the wanted rows reads from all of them.
  const bool picks =
      std::ranges::count(launch.bindings, Binding::Kind::kWanted, &Binding::kind) > 0;
  const int64_t rows = picks ? workspace_.shape().rows : workspace_.RowsOf(launch);
  if (rows == 0) return absl::OkStatus();
  for (const auto& [from, offset, bytes] : launch.transfers) {
    RETURN_IF_ERROR(devices_.Copy({device, workspace_.ResolveRows(device, offset)},
                                  {from, workspace_.ResolveRows(from, offset)}, bytes * rows));
    RETURN_IF_ERROR(Lap({Profile::Span::Kind::kTransfer, "transfers", device, bytes * rows}));
  }
  return absl::OkStatus();
}

// A recording would save the CPU nothing, and making one allocates.
void Executor::RunOnCpu(const Stretch& run) {
  for (const Launch& launch : LaunchesOf(run)) {
    if (!Runs(launch, run)) continue;
    const LoadedKernel& kernel = kernels_[launch.kernel];
    for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
      workspace_.Bind(launch, kernel, stage, dispatch_);
      if (dispatch_.groups > 0) devices_.cpu().Run(dispatch_);
    }
  }
}

absl::Status Executor::RunOnGpu(Stretch run, Device& gpu) {
  run.again = false;  // Waves differ only in their tables, so one recording serves all.
  std::unique_ptr<Recording>& recording = CurrentScript().runs[run];
  if (!recording) {
    std::vector<Dispatch> dispatches;
    for (const Launch& launch : LaunchesOf(run)) {
      if (!Runs(launch, run)) continue;
      const LoadedKernel& kernel = kernels_[launch.kernel];
      for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
        workspace_.Bind(launch, kernel, stage, dispatches.emplace_back());
        if (dispatches.back().groups > std::numeric_limits<int32_t>::max()) {
          return Invalid("kernel ", program_.kernels[launch.kernel].name, " would need ",
                         dispatches.back().groups, " workgroups; pass a smaller --chunk");
        }
      }
    }
    ASSIGN_OR_RETURN(recording, gpu.Record(dispatches));
  }
  return gpu.Launch(*recording);
}

absl::Status Executor::RunStages(const Launch& launch, const Chunk& chunk, int64_t device,
                                 bool again) {
  using enum Profile::Span::Kind;
  const LoadedKernel& kernel = kernels_[launch.kernel];
  profile_->kernels.resize(program_.kernels.size());
  KernelProfile& sums = profile_->kernels[launch.kernel];
  // All the waves together do one launch's work.
  if (!again) sums.Count(program_.kernels[launch.kernel].cost, workspace_.RowsOf(launch), chunk);
  sums.stages.resize(kernel.stages.size());
  Profile::Clock::time_point begin;
  Dispatch& dispatch = dispatch_;
  for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
    workspace_.Bind(launch, kernel, stage, dispatch);
    std::unique_ptr<Recording> recording;
    if (device > 0) {
      ASSIGN_OR_RETURN(recording, devices_[device].Record({&dispatch, 1}));
    }
    const Profile::Clock::time_point now = profile_->Skip("launching");
    if (stage == 0) begin = now;
    if (recording) {
      absl::Status status = devices_[device].Launch(*recording);
      status.Update(devices_[device].Wait());
      RETURN_IF_ERROR(status);
    } else if (dispatch.groups > 0) {
      devices_.cpu().Run(dispatch);
    }
    sums.stages[stage].seconds +=
        profile_->Lap({kStage, kernel.stages[stage].name, device, dispatch.groups});
    sums.stages[stage].tasks += dispatch.groups;
  }
  profile_->Enclose(begin, {kLaunch, program_.kernels[launch.kernel].name, device,
                            workspace_.RowsOf(launch), &launch});
  return absl::OkStatus();
}

absl::Status Executor::Lap(const Profile::Span& span) {
  if (!profile_) return absl::OkStatus();
  RETURN_IF_ERROR(devices_.Wait());
  profile_->Lap(span);
  return absl::OkStatus();
}

Executor::Script& Executor::CurrentScript() {
  auto found = std::ranges::find(scripts_, workspace_.shape(), &Script::shape);
  if (found == scripts_.end()) {
    while (scripts_.size() >= most_scripts_) scripts_.pop_back();
    found = scripts_.insert(scripts_.end(), {workspace_.shape()});
  }
  std::rotate(scripts_.begin(), found, found + 1);
  return scripts_.front();
}

}  // namespace lathe
