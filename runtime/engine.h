// Runs a program: owns its code, weights, arenas, KV cache and threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/program.h"
#include "support/files.h"

namespace lathe {

using SequenceId = int64_t;

// New tokens for one sequence. A step is a ragged batch of these, for different sequences.
struct Extension {
  SequenceId sequence = 0;
  std::span<const int32_t> tokens;
  int64_t wanted = 1;  // How many of the last tokens want logits.
  bool generated = false;  // Else they are a prompt's. See Program::phases_differ.
};

// Receives the logits of one wanted token, in the batch's order; they are valid during the call.
// `token` is an index into the extension's tokens. A sink must not change the engine's sequences.
using LogitsSink = std::function<void(size_t extension, int64_t token, std::span<const float>)>;

// The bytes of each of Program::weights, in order.
struct WeightSources {
  std::vector<FileSlice> slices;
  bool loaded = false;  // True for an artifact's, which need no kernel.
};

// What a program will take, known before anything is loaded.
struct Footprint {
  int threads = 0;
  int64_t context = 0;
  int64_t chunk = 0;
  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;  // One sequence at full context; pages are committed as it grows.
  int64_t scratch_bytes = 0;
  std::vector<Decision> decisions;
};
absl::StatusOr<Footprint> PlanFootprint(const Program& program, const RunOptions& options);

// Not for use by several threads at once.
class Engine {
 public:
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Program program, WeightSources weights,
                                                        const RunOptions& options);
  ~Engine();

  const Program& program() const;
  const Footprint& footprint() const;

  // Ids are never reused. An unknown one has no length, forks to another, and is an error in Step.
  SequenceId NewSequence();
  // A copy that shares pages with the original until either writes to one.
  SequenceId Fork(SequenceId sequence);
  void Truncate(SequenceId sequence, int64_t length);  // Never lengthens.
  void Drop(SequenceId sequence);
  int64_t Length(SequenceId sequence) const;

  // Runs the tokens, a chunk at a time. After an error every sequence is as it was before.
  absl::Status Step(std::span<const Extension> batch, const LogitsSink& sink);

 private:
  struct State;
  explicit Engine(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
