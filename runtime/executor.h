// Runs some of a phase's launches for one chunk, in order, each on its device.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/profile.h"
#include "runtime/workspace.h"

namespace lathe {

class Executor {
 public:
  // `kernels` has a place for each of Program::kernels.
  Executor(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights,
           std::vector<LoadedKernel> kernels);

  // Begins a sweep, as Workspace::Reserve does. The devices must be idle.
  absl::Status Reserve(const Phase& phase, std::span<const Chunk> sweep);
  // Before a step's first sweep, as Workspace::ReserveJournal.
  absl::Status ReserveJournal(std::span<Chunk> chunks);
  Workspace& workspace() { return workspace_; }

  // Neighbouring launches of the phase.
  struct Stretch {
    auto operator<=>(const Stretch&) const = default;

    int64_t first = 0;
    int64_t end = 0;
    GuessForm guesses = GuessForm::kNone;  // Launches for later forms are left out.
    bool again = false;                    // In a later wave or a replay, which repeat no transfer.
  };
  // For the workspace's selected chunk. It may return before a GPU is done.
  absl::Status Run(const Chunk& chunk, const Stretch& stretch);

  // Runs the state's launches for a chunk that replays rows of the journal. It leaves every device
  // idle.
  absl::Status Replay(const Phase& phase, const Chunk& chunk);

  // What the launches of that form have taken in this sweep, since the last call.
  double TakeGuessSeconds(GuessForm form) { return std::exchange(guess_seconds_[form], 0); }

  void set_profile(Profile* profile) { profile_ = profile; }
  // With a profile, ends its lap once the devices are idle.
  absl::Status Lap(const Profile::Span& span);

 private:
  // A run is a stretch on one device, with no transfer inside, and for one form of guess or none.
  struct Script {
    ChunkShape shape;
    std::map<Stretch, std::unique_ptr<Recording>> runs;  // Those on GPUs.
  };

  std::span<const Launch> LaunchesOf(const Stretch& stretch) const;
  bool Runs(const Launch& launch, const Stretch& stretch) const;
  absl::Status Transfer(const Launch& launch, int64_t device);
  absl::Status RunOn(int64_t device, const Stretch& run, const Chunk& chunk);
  absl::Status RunGuess(int64_t device, const Stretch& run, const Chunk& chunk);
  void RunOnCpu(const Stretch& run);
  absl::Status RunOnGpu(Stretch run, Device& gpu);
  // Stage by stage, for the profile.
  absl::Status RunStages(const Launch& launch, const Chunk& chunk, int64_t device, bool again);
  Script& CurrentScript();

  const Program& program_;
  DeviceSet& devices_;
  std::vector<LoadedKernel> kernels_;
  Workspace workspace_;
  std::vector<Script> scripts_;  // The most recently used first.
  size_t most_scripts_ = 0;
  Dispatch dispatch_;  // Kept for its memory.
  std::map<GuessForm, double> guess_seconds_;
  Profile* profile_ = nullptr;
};

}  // namespace lathe
