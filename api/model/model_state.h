// What lies behind a Model. lathe's own tools use it where they need the program or the engine.
#pragma once

#include <future>
#include <memory>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/loading/device_choice.h"
#include "api/loading/drafter_choice.h"
#include "api/loading/model_source.h"
#include "api/loading/model_text.h"
#include "lathe/model.h"
#include "runtime/engine.h"
#include "runtime/generation/speculator.h"

namespace lathe {

// Fails, with both counts, if `what` has more tokens than the context holds. `max_context` is the
// longest that the model allows.
absl::Status CheckFitsContext(std::string_view what, int64_t tokens, int64_t context,
                              int64_t max_context);

// Whoever holds many of a model's sequences, and can free some memory when a step finds none.
class MemoryKeeper {
 public:
  virtual ~MemoryKeeper() = default;

  // Drops a sequence that only saves time. False if there is none.
  virtual bool Reclaim() = 0;
  // Whether several generations share the memory, so that one can wait for the others to end.
  virtual bool Crowded() const = 0;
  // Leaves the generation that has this sequence out of the next rounds, and releases it.
  virtual void Park(const Sequence& sequence) = 0;
};

struct ModelState {
  // What is known before any weight is loaded.
  struct Outline {
    DeviceInfo decode;
    DeviceInfo prefill;
    std::string target;
    std::string precision;
    int64_t max_context = 0;
    Footprint footprint;
    std::vector<std::string> devices = {"cpu"};  // The names of Footprint::devices.
  };

  // What else the process holds or will hold, which the budget must cover.
  struct Company {
    std::future<absl::StatusOr<ModelText>> text;  // Waited for only where it matters.
    int64_t promised_bytes = 0;                   // What another model may yet take.
  };

  // Takes the best route that works. It leaves the text out, so a tokenizer that is absent or
  // unsupported is no obstacle. Without `weights` it only plans, and there is no engine.
  static absl::StatusOr<ModelState> Start(std::shared_ptr<ModelSource> source, bool weights = true);
  static absl::StatusOr<ModelState> Start(std::shared_ptr<ModelSource> source, bool weights,
                                          Company company);
  // Reads the text while it compiles and loads the weights.
  static absl::StatusOr<Model> Load(const std::shared_ptr<ModelSource>& source);
  // For a tool that needs both the engine and Generate.
  static Model AsModel(std::shared_ptr<ModelState> state) { return Model(std::move(state)); }
  static ModelState& Of(Model& model) { return *model.state_; }

  absl::Status CheckFits(std::string_view what, int64_t tokens) const {
    return CheckFitsContext(what, tokens, info.context, outline.max_context);
  }

  // The rows of prompts for a round in which so many replies decode: enough for each weight to be
  // well used, and few enough that the replies keep flowing. With none, the round only has to end
  // soon enough to notice who has come, gone or cancelled.
  int64_t PromptRows(int64_t decoding = 0) const;

  // Does `work`, and if an automatically chosen GPU fails in it, does it again with a new engine on
  // the next route. Any error but kInvalidArgument and kDataLoss counts as the GPU's.
  absl::Status WithFallback(absl::FunctionRef<absl::Status()> work);

  // Extends the sequences through one of the engine's steps, with fallback.
  using Stepper = absl::FunctionRef<absl::Status(std::span<const Extension>)>;
  absl::Status Extend(std::span<const StepInput> batch, Stepper step);
  // Keeps the first `kept` of the `rows` tokens that the last step left tentative.
  absl::Status Commit(Sequence& sequence, int64_t rows, int64_t kept);

  // How many of its tokens the engine holds. Truncating or a fallback may have lost the others.
  int64_t Held(const Sequence& sequence) const;
  // How many it would hold of a fork that is truncated to `length`.
  int64_t Reach(const Sequence& sequence, int64_t length) const;
  // Frees the sequence's cache, and keeps its tokens.
  void Release(const Sequence& sequence) { Drop(sequence.id_); }
  // Computes the first `rows` of the lost tokens again. Extend would do all of them at once.
  absl::Status Restore(const Sequence& sequence, int64_t rows);
  // What the engine holds for these sequences together.
  int64_t CacheBytes(std::span<const Sequence* const> sequences) const;

  // These take a Sequence's id, which outlasts the engine.
  int64_t Fork(int64_t sequence);
  void Truncate(int64_t sequence, int64_t length);
  void Drop(int64_t sequence);

  std::unique_ptr<Engine> engine;  // Null after a fallback that failed.
  Speculator speculator;           // Its drafter ends before the engine does.
  Outline outline;
  ModelText text;
  ModelInfo info;
  int64_t next_sequence = 0;
  MemoryKeeper* keeper = nullptr;

 private:
  Budget BudgetFor(const CompiledModel& model, bool weights) const;
  absl::Status CheckPeak(const Footprint& plan) const;
  absl::Status TryRoute(bool weights);
  // Gives up the route, or else returns the error.
  absl::Status Reject(const absl::Status& failure);
  absl::Status Settle(bool weights);
  // WithFallback, but for lack of memory the keeper is asked first.
  absl::Status WithRoom(absl::FunctionRef<absl::Status()> work);
  // Computes again the tokens up to `length` that the engine does not hold, each in the phase that
  // it first had.
  absl::StatusOr<SequenceId> Replay(const Sequence& sequence, int64_t length);

  std::shared_ptr<ModelSource> source_;
  DeviceChoice choice_;
  DrafterChoice draft_;
  Company company_;
  int64_t earlier_peak_ = 0;                        // Of the process, before this model.
  std::unordered_map<int64_t, SequenceId> cached_;  // The ids that the present engine knows.
};

}  // namespace lathe
