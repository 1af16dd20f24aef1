// Takes a sweep of chunks through a phase together. All of them come as far as a layer's router,
// and then each wave of its experts meets all of them, so that an expert is read once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/executor.h"
#include "runtime/watcher.h"

namespace lathe {

class LookAhead;
class SlotCache;

class Lockstep {
 public:
  // `slots` is null if the experts are resident, and `look_ahead` if no guess is wanted.
  Lockstep(const Program& program, DeviceSet& devices, Executor& executor, SlotCache* slots,
           LookAhead* look_ahead);

  // Gives the sequences of a chunk the pages that it needs. Chunks are opened in order, and all
  // before any is computed.
  using Open = absl::FunctionRef<absl::Status(size_t chunk)>;
  // Takes a chunk's logits or choices, which last for the call.
  using Deliver = absl::FunctionRef<absl::Status(const Chunk&, const std::byte* results)>;
  // Writes the rows' keys and values, and leaves every device idle.
  absl::Status Run(const Phase& phase, std::span<const Chunk> sweep, Open open, Deliver deliver);

  // A watched sweep must have one chunk. It makes no guess.
  void set_watcher(LaunchWatcher watcher) { watcher_ = std::move(watcher); }
  bool watched() const { return watcher_ != nullptr; }

 private:
  absl::Status Prepare(Open open);
  GuessForm BeginGuessing();
  absl::Status RunExpertLayers();
  absl::Status TakeGuess(const Guess& guess);
  absl::Status RunLoop(const Fetch& fetch);
  absl::Status RunWaves(int64_t first, int64_t end);
  // Brings every chunk to just before a launch.
  absl::Status AdvanceTo(int64_t launch);
  // Brings them to where the ids are, and reads those of all their rows.
  absl::Status ReadIds(const ExpertIds& place);
  absl::Status RunChunk(size_t chunk, int64_t first, int64_t end);
  absl::Status Watch(int64_t launch, absl::FunctionRef<absl::Status()> run);

  const Program& program_;
  DeviceSet& devices_;
  Executor& executor_;
  Workspace& workspace_;
  SlotCache* slots_;
  LookAhead* look_ahead_;
  LaunchWatcher watcher_;

  // Of the sweep.
  const Phase* phase_ = nullptr;
  std::span<const Chunk> sweep_;
  GuessForm guesses_ = GuessForm::kNone;
  int64_t next_ = 0;  // The launch that all its chunks have come to.
  std::vector<int32_t> ids_;
  std::vector<int32_t> wanted_;
};

}  // namespace lathe
