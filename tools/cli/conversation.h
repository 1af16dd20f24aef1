// A conversation with a model, which computes each turn once.
//
// Rendering the whole history anew would not give the tokens that are in the cache: a reply's text
// may tokenize differently, and templates trim replies or drop their reasoning. So a prompt is the
// tokens so far, and then what the template writes after the last reply.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lathe/model.h"
#include "runtime/markup/markup.h"

namespace lathe::cli {

struct ConversationOptions {
  std::optional<std::string> system;
  PromptOptions prompt;
  GenerateOptions generate;
  // Every prompt is the template's rendering of the history, whatever that computes again.
  bool exact_history = false;
  bool forgets = false;  // A full context drops the oldest turns, and is no error.
};

struct Response {
  // It was cancelled before its first token, so it did not become a turn.
  bool withdrawn() const {
    return reply.finish_reason == FinishReason::kCancelled && reply.tokens.empty();
  }

  std::string message;  // What it answers.
  std::string content;
  std::string reasoning;
  bool ended_in_reasoning = false;
  int64_t prompt_tokens = 0;
  Reply reply;
};

class Conversation {
 public:
  // Hears what is new after each step, also of the prompt. Returns false to end the reply.
  using Listener = absl::FunctionRef<bool(std::span<const ReplyPiece>)>;

  // The model must outlive it. Fails if the template cannot take the options.
  static absl::StatusOr<Conversation> Create(Model& model, ConversationOptions options);

  // Answers a new message, or without one the last again. After an error, or if the response is
  // withdrawn, the turns are as before.
  absl::StatusOr<Response> Say(const std::optional<std::string>& message, Listener listener);
  bool empty() const { return turns_.empty(); }
  void Undo() { turns_.pop_back(); }
  void Clear() { turns_.clear(); }
  absl::Status SetSystem(std::optional<std::string> system);

 private:
  struct Turn {
    std::string message;
    std::string answer;
    // Where the answer ends in `tokens_`, or 0 if the template is to write it.
    int64_t end = 0;
  };

  Conversation(Model& model, ConversationOptions options, MarkupFormat format);

  // In these four, the last turn is the one to be answered.
  absl::StatusOr<Prompt> Render(std::span<const Turn> turns) const;
  absl::StatusOr<Prompt> Continue(std::vector<Turn> turns) const;
  absl::StatusOr<Prompt> Forget(std::vector<Turn>& turns) const;
  absl::StatusOr<Prompt> Fit(std::vector<Turn>& turns) const;

  absl::StatusOr<Response> Generate(const Prompt& prompt, Listener listener);

  Model& model_;
  ConversationOptions options_;
  MarkupFormat format_;
  Sequence sequence_;
  std::vector<Turn> turns_;
  std::vector<int32_t> tokens_;  // The last prompt and its reply.
};

}  // namespace lathe::cli
