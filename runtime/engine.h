// Runs a program: owns its devices, weights, slots, arenas and KV cache.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/compile_cache.h"
#include "runtime/devices/device.h"
#include "runtime/footprint.h"
#include "runtime/program.h"
#include "runtime/watcher.h"
#include "support/assembly.h"
#include "support/files.h"

namespace lathe {

class Profile;
struct Telemetry;

using SequenceId = int64_t;

// New tokens for one sequence. A step is a ragged batch of these, for different sequences.
struct Extension {
  SequenceId sequence = 0;
  std::span<const int32_t> tokens;
  int64_t wanted = 1;      // How many of the last tokens want logits.
  bool generated = false;  // Else they are a prompt's. See Program::phases_differ.
  bool tentative = false;  // Engine::Commit may take back any of them.
  bool whole = false;      // The wanted rows read each other, so one chunk of prefill takes them.
  // Program::feature_width() floats for each of the first tokens. The others get zeros.
  std::span<const float> features;
  // Receives Program::tap_width() floats for each token, wanted or not. Empty if none are needed.
  std::span<float> taps;
};

// Receives the logits of one wanted token, in the batch's order; they are valid during the call.
// `token` is an index into the extension's tokens. A sink must not change the engine's sequences.
using LogitsSink = std::function<void(size_t extension, int64_t token, std::span<const float>)>;
// Likewise, but receives only the index of the first of the largest logits.
using ChoiceSink = std::function<void(size_t extension, int64_t token, int32_t choice)>;

// The bytes of each of Program::weights, in order.
struct WeightSources {
  std::vector<FileSlice> slices;
  bool loaded = false;  // True for those of an artifact's first program, which need no kernel.
  // By index, the sources that several tensors make. Their slices are empty.
  std::map<size_t, std::shared_ptr<const Assembly>> assemblies;
  // By index, the streamed weights whose matrices start so many bytes apart, as in an artifact.
  // Their slices reach from the first matrix to the end of the last.
  std::map<size_t, int64_t> strides;
  BorrowedWeights borrowed;  // For Engine::CreateBeside. Their sources are not looked at.
};

// Whether this machine's CPU can run its share of the program, which may be nothing.
absl::Status CheckHost(const Program& program, const WeightSources& weights);

// Not for use by several threads at once. An error from a GPU names it and keeps its code:
// kResourceExhausted for no memory, and kUnavailable once it is lost.
class Engine {
 public:
  // `gpus` has a device for each of Program::gpus. Kernels on which `cache` holds no verdict are
  // first run there beside their twins; with CompileCache("") that is all of them.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      Program program, WeightSources weights, const RunOptions& options,
      std::vector<std::unique_ptr<Device>> gpus = {}, const CompileCache& cache = CompileCache(),
      const Budget& budget = {});
  // An engine for a drafter's program, with caches of its own. It has the target's devices,
  // threads, context and limit on memory, and must end before the target. Each of its GPUs must be
  // one of the target's. Budget::drafter is what keeps room for it. Its experts are resident.
  static absl::StatusOr<std::unique_ptr<Engine>> CreateBeside(
      Engine& target, Program program, WeightSources weights,
      const CompileCache& cache = CompileCache());
  ~Engine();

  const Program& program() const;
  const Footprint& footprint() const;
  // One of Program::weights that lies whole on the CPU.
  Bytes HostWeight(int64_t index) const;
  // What the checks found: a summary for each GPU, and a fallback for each kernel that failed.
  // Then how streamed experts are read.
  const std::vector<Decision>& evidence() const;

  // Ids are never reused. An unknown one has no length, forks to another, and is an error in Step.
  SequenceId NewSequence();
  // A copy that shares pages with the original until either writes to one.
  SequenceId Fork(SequenceId sequence);
  // Never lengthens. Where the ring or the state for that length is gone, it goes further back: to
  // the start of the last step, a snapshot or 0. The caller steps again from Length() on.
  void Truncate(SequenceId sequence, int64_t length);
  // Lets Truncate return to the present length. See KvCache::Snapshot.
  void Snapshot(SequenceId sequence);
  void Drop(SequenceId sequence);
  int64_t Length(SequenceId sequence) const;
  // The length that a fork would have after Truncate to `length`.
  int64_t Reach(SequenceId sequence, int64_t length) const;
  absl::StatusOr<std::vector<StateMagnitude>> StateMagnitudes(SequenceId sequence);

  // Runs the tokens, a sweep of chunks at a time. After an error every sequence is as it was.
  absl::Status Step(std::span<const Extension> batch, const LogitsSink& sink);
  // The same, with Program::greedy in decode's place. Other rows' logits are searched on the host.
  absl::Status StepGreedily(std::span<const Extension> batch, const ChoiceSink& sink);
  // Keeps the first `count` tokens of the sequence's tentative extension in the engine's last step,
  // with the bits that a step of those alone would have left. Without a call, all are kept. If a
  // device fails, none is.
  absl::Status Commit(SequenceId sequence, int64_t count);

  // The pages, rings and states of all sequences, or of these. What they share counts once.
  int64_t CacheBytes() const;
  int64_t CacheBytes(std::span<const SequenceId> sequences) const;
  // Gives back the memory that dropped sequences have left, as far as it lies in whole slabs.
  void Trim();

  // Shares out tasks among the CPU's threads, which are idle between steps.
  void RunTasks(int64_t count, absl::FunctionRef<void(int64_t task)> body);

  // What the slot cache and look-ahead have counted since the last call.
  Telemetry DrainTelemetry();

  // Steps add to `profile` until this is called with null. Meanwhile a GPU waits after each stage.
  void set_profile(Profile* profile);
  // Likewise, every launch goes through `watcher`, whole. Meanwhile a sweep has one chunk, and
  // look-ahead rests.
  void set_watcher(LaunchWatcher watcher);

 private:
  struct State;
  explicit Engine(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
