// Public API: running a model. The library is `lathe::runtime`, which links no compiler.
//
// Source that uses this header keeps compiling: later releases only add to it, and new fields go
// last with a default that keeps the old behaviour.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"

namespace lathe {

class GenerationState;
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
  friend class GenerationState;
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

// Steers one generation, as a grammar or a logit bias does. For each token of the reply in turn it
// hears Apply and then Accept. It never hears of a draft that the model rejected. It must not use
// the model's sequences, and an error from it ends that generation alone.
class TokenFilter {
 public:
  virtual ~TokenFilter() = default;

  // Changes the next token's logits, before the temperature. -infinity forbids a token.
  virtual absl::Status Apply(std::span<float> logits) = 0;
  virtual absl::Status Accept(int32_t token) = 0;
};

// Receives a token of the reply, and the model's own logits, from which it was chosen.
using LogitsCallback = std::function<void(int32_t token, std::span<const float> logits)>;

// What the model itself made of one place in a reply, before penalties, filter and temperature.
struct TokenLogprobs {
  struct Entry {
    int32_t token = 0;
    float logprob = 0;
  };

  float logprob = 0;       // Of the token that was chosen.
  std::vector<Entry> top;  // The likeliest first.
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
  // How many tokens the model's drafter is asked for in each round, whether or not that pays. With
  // 0 there is no drafting.
  std::optional<int64_t> draft_tokens;
  TokenFilter* filter = nullptr;
  LogitsCallback on_logits;  // Called just before the TokenCallback for the same token.
  // Taken off the logit of each token that the reply has so far: once, and for each time.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<int32_t, float> logit_bias;  // Added to those tokens' logits. -infinity forbids one.
  // Fills Reply::logprobs, with so many of the likeliest tokens at each place.
  std::optional<int32_t> logprobs;
  // Control tokens that appear in the text as they are spelled. The others give no text.
  std::vector<int32_t> spelled_tokens;
  // Further lengths of the prompt at which to leave a snapshot, if they are computed.
  std::vector<int64_t> snapshots;
};

// How speculative decoding went.
struct DraftReport {
  // The drafts at one distance from the last committed token.
  struct Position {
    double acceptance() const {
      return proposed > 0 ? static_cast<double>(accepted) / static_cast<double>(proposed) : 0;
    }

    int64_t proposed = 0;
    int64_t accepted = 0;
  };

  std::string drafter;   // Such as "ngram" or "mtp". Empty if there was none.
  int64_t rounds = 0;    // Steps of decode, with drafts or without.
  int64_t proposed = 0;  // Drafts that the model verified,
  int64_t accepted = 0;  // and those that became tokens of the reply.
  std::vector<Position> positions;
  std::string switched_off;  // The cause, if the drafter has failed. Decoding then goes on plainly.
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
  DraftReport draft;
  std::string stop_string;              // The one that ended it, if one did.
  std::vector<TokenLogprobs> logprobs;  // One for each token, if they were asked for.
};

// Receives each token, and the text that is ready with it: whole characters, perhaps none. Returns
// false to cancel.
using TokenCallback = std::function<bool(int32_t token, std::string_view text)>;

// Guesses up to `most` tokens that follow `text`, which is a prompt and its reply so far. It must
// not use the model that it drafts for.
using DraftCallback =
    std::function<std::vector<int32_t>(std::span<const int32_t> text, int64_t most)>;

// A reply in the making, which Model::Advance carries forward. Destroying it abandons the reply.
class Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  bool done() const;
  // The error that ended it, if one did.
  const absl::Status& status() const;
  // As far as it has come.
  const Reply& reply() const;
  // Ends it with FinishReason::kCancelled, unless it is done.
  void Cancel();

 private:
  friend class Model;
  explicit Generation(std::unique_ptr<GenerationState> state);

  std::unique_ptr<GenerationState> state_;
};

struct RoundOptions {
  // The most rows that prompts take between them, in the batch's order, so that a long one does not
  // hold up the replies beside it. A draft model reads them within what is left. 0 is no limit.
  int64_t prompt_rows = 0;
};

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

// A model and its sequences are for one thread at a time. Only the const methods that deal with
// text may be called from any thread meanwhile.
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

  // Generate in parts, for several replies at once. Begin checks the request and computes nothing.
  // The options' sequence and filter must stay in place until the generation is done, and nothing
  // else may change that sequence meanwhile.
  absl::StatusOr<Generation> Begin(std::span<const int32_t> prompt,
                                   const GenerateOptions& options = {},
                                   TokenCallback on_token = nullptr);
  // One round for those that are not done: drafts, one step over them all, and then their
  // callbacks. Each round may have another batch, and no reply depends on it. A failure ends only
  // the generation that it belongs to, so an error from here means that the arguments are wrong.
  // A callback may cancel a generation of the batch, but not destroy or advance one.
  absl::Status Advance(std::span<Generation* const> batch, const RoundOptions& options = {});

  // Drafts with a function from now on, in place of the drafter that was loaded. Null brings that
  // one back.
  void SetDrafter(DraftCallback drafter);

  // What streaming and look-ahead have counted since the last call, which starts them from zero.
  // Call it after each turn.
  Telemetry DrainTelemetry();

 private:
  friend struct ModelState;
  explicit Model(std::shared_ptr<ModelState> state);

  std::shared_ptr<ModelState> state_;
};

}  // namespace lathe
