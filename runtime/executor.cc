#include "runtime/executor.h"

#include <algorithm>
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

absl::StatusOr<const std::byte*> Executor::Run(const Phase& phase, const Chunk& chunk) {
  absl::StatusOr<const std::byte*> results = RunPhase(phase, chunk);
  // So a fault shows in the step that caused it, and a recording is never destroyed while it runs.
  absl::Status idle = devices_.Wait();
  if (results.ok() && !idle.ok()) return idle;
  return results;
}

absl::StatusOr<const std::byte*> Executor::RunPhase(const Phase& phase, const Chunk& chunk) {
  RETURN_IF_ERROR(Lap({.name = "cache pages"}));
  RETURN_IF_ERROR(workspace_.Prepare(phase, chunk, [this] { scripts_.clear(); }));
  RETURN_IF_ERROR(Lap({.name = "inputs"}));
  std::span<const Launch> rest = phase.launches;
  for (size_t index = 0; !rest.empty(); ++index) {
    const int64_t device = program_.kernels[rest.front().kernel].device;
    const auto end = std::find_if(rest.begin() + 1, rest.end(), [&](const Launch& launch) {
      return program_.kernels[launch.kernel].device != device || !launch.transfers.empty();
    });
    const std::span run(rest.begin(), end);
    rest = rest.subspan(run.size());
    if (std::ranges::none_of(run, [this](const Launch& l) { return workspace_.RowsOf(l) > 0; })) {
      continue;
    }
    RETURN_IF_ERROR(Transfer(run.front(), device));
    if (profile_ || watcher_) {
      RETURN_IF_ERROR(RunApart(run, chunk, device));
    } else if (device == 0) {
      RunOnCpu(run);
    } else {
      RETURN_IF_ERROR(RunOnGpu(run, index, devices_[device]));
    }
  }
  return workspace_.FetchResults();
}

absl::Status Executor::Transfer(const Launch& launch, int64_t device) {
  // The launch that picks the wanted rows reads from all of them.
  const bool picks =
      std::ranges::count(launch.bindings, Binding::Kind::kWanted, &Binding::kind) > 0;
  const int64_t rows = picks ? workspace_.shape().rows : workspace_.RowsOf(launch);
  if (rows == 0) return absl::OkStatus();
  for (const auto& [from, offset, bytes] : launch.transfers) {
    const Binding buffer = {Binding::Kind::kRows, offset};
    RETURN_IF_ERROR(devices_.Copy({device, workspace_.Resolve(device, buffer)},
                                  {from, workspace_.Resolve(from, buffer)}, bytes * rows));
    RETURN_IF_ERROR(Lap({Profile::Span::Kind::kTransfer, "transfers", device, bytes * rows}));
  }
  return absl::OkStatus();
}

// A recording would save the CPU nothing, and making one allocates.
void Executor::RunOnCpu(std::span<const Launch> run) {
  for (const Launch& launch : run) {
    const LoadedKernel& kernel = kernels_[launch.kernel];
    for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
      workspace_.Bind(launch, kernel, stage, dispatch_);
      if (dispatch_.groups > 0) devices_.cpu().Run(dispatch_);
    }
  }
}

absl::Status Executor::RunOnGpu(std::span<const Launch> run, size_t index, Device& gpu) {
  std::vector<std::unique_ptr<Recording>>& runs = CurrentScript().runs;
  if (runs.size() <= index) runs.resize(index + 1);
  if (!runs[index]) {
    std::vector<Dispatch> dispatches;
    for (const Launch& launch : run) {
      if (workspace_.RowsOf(launch) == 0) continue;
      const LoadedKernel& kernel = kernels_[launch.kernel];
      for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
        workspace_.Bind(launch, kernel, stage, dispatches.emplace_back());
        if (dispatches.back().groups > std::numeric_limits<int32_t>::max()) {
          return Invalid("kernel ", program_.kernels[launch.kernel].name, " would need ",
                         dispatches.back().groups, " workgroups; pass a smaller --chunk");
        }
      }
    }
    ASSIGN_OR_RETURN(runs[index], gpu.Record(dispatches));
  }
  return gpu.Launch(*runs[index]);
}

absl::Status Executor::RunApart(std::span<const Launch> run, const Chunk& chunk, int64_t device) {
  for (const Launch& launch : run) {
    if (workspace_.RowsOf(launch) == 0) continue;
    const Chunk& own = launch.wanted_rows ? workspace_.wanted() : chunk;
    const auto stages = [&] { return RunStages(launch, own, device); };
    RETURN_IF_ERROR(watcher_
                        ? watcher_({program_, launch, own, workspace_, devices_[device]}, stages)
                        : stages());
  }
  return absl::OkStatus();
}

absl::Status Executor::RunStages(const Launch& launch, const Chunk& chunk, int64_t device) {
  using enum Profile::Span::Kind;
  const LoadedKernel& kernel = kernels_[launch.kernel];
  KernelProfile* sums = nullptr;
  if (profile_) {
    profile_->kernels.resize(program_.kernels.size());
    sums = &profile_->kernels[launch.kernel];
    sums->Count(program_.kernels[launch.kernel].cost, workspace_.RowsOf(launch), chunk);
    sums->stages.resize(kernel.stages.size());
  }
  Profile::Clock::time_point begin;
  Dispatch& dispatch = dispatch_;
  for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
    workspace_.Bind(launch, kernel, stage, dispatch);
    std::unique_ptr<Recording> recording;
    if (device > 0) {
      ASSIGN_OR_RETURN(recording, devices_[device].Record({&dispatch, 1}));
    }
    if (profile_) {
      const Profile::Clock::time_point now = profile_->Skip("launching");
      if (stage == 0) begin = now;
    }
    if (recording) {
      absl::Status status = devices_[device].Launch(*recording);
      status.Update(devices_[device].Wait());
      RETURN_IF_ERROR(status);
    } else if (dispatch.groups > 0) {
      devices_.cpu().Run(dispatch);
    }
    if (!profile_) continue;
    sums->stages[stage].seconds +=
        profile_->Lap({kStage, kernel.stages[stage].name, device, dispatch.groups});
    sums->stages[stage].tasks += dispatch.groups;
  }
  if (profile_) {
    profile_->Enclose(begin, {kLaunch, program_.kernels[launch.kernel].name, device,
                              workspace_.RowsOf(launch), &launch});
  }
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
    if (scripts_.size() == kMaxScripts) scripts_.pop_back();
    found = scripts_.insert(scripts_.end(), {workspace_.shape()});
  }
  std::rotate(scripts_.begin(), found, found + 1);
  return scripts_.front();
}

}  // namespace lathe
