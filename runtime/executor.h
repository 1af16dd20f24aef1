// Computes one chunk: runs a phase's launches in order, each on its device.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/profile.h"
#include "runtime/watcher.h"
#include "runtime/workspace.h"

namespace lathe {

class Executor {
 public:
  // `kernels` has a place for each of Program::kernels.
  Executor(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights,
           std::vector<LoadedKernel> kernels);

  // Writes the rows' keys and values, and leaves every device idle. Gives the phase's logits or
  // choices, which last until the next call.
  absl::StatusOr<const std::byte*> Run(const Phase& phase, const Chunk& chunk);

  void set_profile(Profile* profile) { profile_ = profile; }
  void set_watcher(LaunchWatcher watcher) { watcher_ = std::move(watcher); }

 private:
  // A run is neighbouring launches on one device, with no transfer between them.
  struct Script {
    ChunkShape shape;
    std::vector<std::unique_ptr<Recording>> runs;  // Null until recorded, and for the CPU's.
  };

  absl::StatusOr<const std::byte*> RunPhase(const Phase& phase, const Chunk& chunk);
  absl::Status Transfer(const Launch& launch, int64_t device);
  void RunOnCpu(std::span<const Launch> run);
  absl::Status RunOnGpu(std::span<const Launch> run, size_t index, Device& gpu);
  // Stage by stage, for the profile or the watcher.
  absl::Status RunApart(std::span<const Launch> run, const Chunk& chunk, int64_t device);
  absl::Status RunStages(const Launch& launch, const Chunk& chunk, int64_t device);
  // With a profile, ends its lap once the devices are idle.
  absl::Status Lap(const Profile::Span& span);
  Script& CurrentScript();

  const Program& program_;
  DeviceSet& devices_;
  std::vector<LoadedKernel> kernels_;
  Workspace workspace_;
  std::vector<Script> scripts_;  // The most recently used first.
  Dispatch dispatch_;            // Kept for its memory.
  Profile* profile_ = nullptr;
  LaunchWatcher watcher_;
};

}  // namespace lathe
