// Public API: running a model. The library is `lathe::runtime`, which links no compiler.
//
// Source that uses this header keeps compiling: later releases only add to it, and new fields go
// last with a default that keeps the old behaviour.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"

namespace lathe {

struct ModelState;
struct Telemetry;  // In lathe/telemetry.h.

// Some tokens, and the KV cache and recurrent state that a model has computed for them. It may
// outlive its model, which frees the cache and leaves the tokens.
class Sequence {
 public:
  Sequence(Sequence&&) noexcept = default;
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  int64_t length() const { return std::ssize(tokens_); }
  std::span<const int32_t> tokens() const { return tokens_; }

  // A copy, which shares the cache's memory until either of the two changes.
  Sequence Fork() const;
  // Keeps the first `length` tokens, or all of them if there are fewer. A recurrent state or a
  // sliding window cannot be wound back, so the next step first computes those again that follow
  // the nearest snapshot. Taking back just the last step costs nothing.
  void Truncate(int64_t length);

 private:
  friend class Model;
  friend struct ModelState;
  Sequence(std::weak_ptr<ModelState> model, int64_t id);

  std::weak_ptr<ModelState> model_;
  int64_t id_;
  std::vector<int32_t> tokens_;
  std::vector<bool> generated_;  // For each token, as StepInput had it.
};

// New tokens for one sequence of a batch.
struct StepInput {
  Sequence* sequence = nullptr;
  std::span<const int32_t> tokens;
  int64_t logit_rows = 1;  // How many of the last tokens want logits.
  // The model made these tokens, so they are no prompt. A GPU then runs its kernels for few rows,
  // which round differently.
  bool generated = false;
};

struct ChatMessage {
  std::string role;  // Such as "system", "user" or "assistant".
  std::string content;
};

struct PromptOptions {
  std::optional<std::string> chat_template;  // Jinja source, in place of the model's.
  // Lets messages spell control tokens, as transformers does. Otherwise only the template can.
  bool control_tokens_in_messages = false;
  // Unset, these are the template's choice. One that the template has no use for is an error.
  std::optional<bool> thinking;
  std::optional<std::string> reasoning_effort;  // Such as "low", "medium" or "high".
};

struct Prompt {
  std::string text;
  std::vector<int32_t> tokens;
};

// What is left unset takes the model's own default.
struct GenerateOptions {
  std::optional<int64_t> max_tokens;  // Unset: until the context is full.
  std::optional<float> temperature;   // 0 is greedy.
  std::optional<int32_t> top_k;       // 0 is off.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<uint64_t> seed;                    // Unset: a random one.
  std::vector<std::string> stop_strings;           // Added to the model's.
  std::optional<std::vector<int32_t>> end_tokens;  // An empty list runs on past the model's.
  // Keeps the cache between calls. What it has in common with the start of the prompt is not
  // computed again, as far as Sequence::Truncate allows, and the rest of it is replaced. Generate
  // leaves a snapshot near the end of the prompt.
  Sequence* sequence = nullptr;
};

enum class FinishReason : uint8_t {
  kStop,    // An end token or a stop string.
  kLength,  // `max_tokens` or the context.
  kCancelled,
};

struct Reply {
  std::string text;             // Valid UTF-8, without the end token or stop string.
  std::vector<int32_t> tokens;  // With them.
  FinishReason finish_reason = FinishReason::kLength;
  uint64_t seed = 0;
  int64_t prefill_tokens = 0;  // Those of the prompt that had to be computed, or computed again.
  double prefill_seconds = 0;
  int64_t decode_tokens = 0;  // Those of the reply after the first, which prefill gives.
  double decode_seconds = 0;  // Without the time spent in the callback.
};

// Receives each token, and the text that is ready with it: whole characters, perhaps none. Returns
// false to cancel.
using TokenCallback = std::function<bool(int32_t token, std::string_view text)>;

struct ModelInfo {
  int64_t vocabulary = 0;  // Logits in one row.
  int64_t context = 0;     // The most tokens in one sequence.
  bool has_tokenizer = false;
  bool has_chat_template = false;
  double compile_seconds = 0;
  double load_seconds = 0;
  std::vector<Decision> decisions;
  // Such as "cpu" or "cuda:0". If an automatically chosen device fails, the model moves on to the
  // next, and these and the decisions change.
  std::string device;
  std::string prefill_device;
};

// A model and its sequences are for one thread at a time.
class Model {
 public:
  // Maps a .lathe file. Load, in lathe/compiler.h, takes every other kind of model.
  static absl::StatusOr<Model> Open(const std::filesystem::path& artifact,
                                    const RunOptions& options = {});
  Model(Model&&) noexcept = default;
  Model& operator=(Model&&) noexcept = default;

  const ModelInfo& info() const;

  Sequence NewSequence();

  // Extends several sequences in one batch. For each input it returns `logit_rows` rows of logits,
  // end to end, whose bits do not depend on the batch. After an error no sequence has changed.
  absl::StatusOr<std::vector<std::vector<float>>> Step(std::span<const StepInput> batch);

  // Keeps the sequence's recurrent state and sliding windows as they are now, for Truncate to
  // return to. A sequence has at most four snapshots, and loses them if memory runs out; a fork
  // keeps its state for good. In a model with neither state nor windows, this does nothing.
  absl::Status Snapshot(Sequence& sequence);

  // One for each recurrent state of each layer, in the model's order, after the sequence's tokens.
  absl::StatusOr<std::vector<StateMagnitude>> StateMagnitudes(Sequence& sequence);

  // Adds the BOS that the model asks for. The text may spell control tokens.
  absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const;
  absl::StatusOr<std::string> Detokenize(std::span<const int32_t> tokens) const;

  // The conversation in the model's chat template, ready for the assistant's turn.
  absl::StatusOr<Prompt> ChatPrompt(std::span<const ChatMessage> messages,
                                    const PromptOptions& options = {}) const;
  // The same from JSON: {"messages": [...], "tools": [...], other template variables}.
  absl::StatusOr<Prompt> ChatPromptFromJson(std::string_view request,
                                            const PromptOptions& options = {}) const;

  // Continues the prompt. A model with no tokenizer gives tokens and no text.
  absl::StatusOr<Reply> Generate(std::span<const int32_t> prompt,
                                 const GenerateOptions& options = {},
                                 const TokenCallback& on_token = nullptr);

  // What streaming and look-ahead have counted since the last call, which starts them from zero.
  // Call it after each turn.
  Telemetry DrainTelemetry();

 private:
  friend struct ModelState;
  explicit Model(std::shared_ptr<ModelState> state);

  std::shared_ptr<ModelState> state_;
};

}  // namespace lathe
