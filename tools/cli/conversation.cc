#include "tools/cli/conversation.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "api/model/model_state.h"
#include "runtime/text/chat.h"
#include "support/status.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

// Forgetting leaves a reply at least so many tokens, or a quarter of the context.
constexpr int64_t kReplyRoom = 2048;

}  // namespace

Conversation::Conversation(Model& model, ConversationOptions options, MarkupFormat format)
    : model_(model),
      options_(std::move(options)),
      format_(format),
      sequence_(model.NewSequence()) {}

absl::StatusOr<Conversation> Conversation::Create(Model& model, ConversationOptions options) {
  const ModelText& text = ModelState::Of(model).text;
  if (!text.tokenizer) return Invalid("the model has no tokenizer; add its tokenizer.json");
  const ChatOptions chat = {.template_source = options.prompt.chat_template};
  const auto source = ChatTemplateSource(text.chat, /*has_tools=*/false, chat);
  if (!source.ok()) {
    return Invalid("the model has no chat template; pass --chat-template, or use `run --raw`");
  }
  Conversation conversation(model, std::move(options), MarkupFormat::Detect(*source));
  RETURN_IF_ERROR(conversation.SetSystem(conversation.options_.system));
  return conversation;
}

absl::Status Conversation::SetSystem(std::optional<std::string> system) {
  std::swap(options_.system, system);
  const Turn trial[] = {{"Hello"}};
  if (absl::Status status = Render(trial).status(); !status.ok()) {
    options_.system = std::move(system);
    return status;
  }
  for (Turn& turn : turns_) turn.end = 0;
  return absl::OkStatus();
}

absl::StatusOr<Prompt> Conversation::Render(std::span<const Turn> turns) const {
  std::vector<ChatMessage> messages;
  if (options_.system) messages.push_back({"system", *options_.system});
  for (const Turn& turn : turns) {
    messages.insert(messages.end(), {{"user", turn.message}, {"assistant", turn.answer}});
  }
  messages.pop_back();
  return model_.ChatPrompt(messages, options_.prompt);
}

// What follows an answer is the end that two renderings share if that answer alone differs. Digits
// stand in for it, as tokenizers do not merge them with what comes next.
absl::StatusOr<Prompt> Conversation::Continue(std::vector<Turn> turns) const {
  const auto last = std::find_if(turns.rbegin(), turns.rend(), [](Turn& t) { return t.end > 0; });
  if (last == turns.rend()) return Render(turns);
  last->answer = "1";
  ASSIGN_OR_RETURN(Prompt prompt, Render(turns));
  last->answer = "2";
  ASSIGN_OR_RETURN(const Prompt other, Render(turns));
  std::vector<int32_t>& tokens = prompt.tokens;
  if (tokens == other.tokens) return prompt;  // The template leaves that answer out.
  const auto shared =
      std::mismatch(tokens.rbegin(), tokens.rend(), other.tokens.rbegin(), other.tokens.rend());
  tokens.erase(tokens.begin(), shared.first.base());
  tokens.insert(tokens.begin(), tokens_.begin(), tokens_.begin() + last->end);
  return prompt;
}

// The turns that stay are computed again. Freeing half of the context makes that rare.
absl::StatusOr<Prompt> Conversation::Forget(std::vector<Turn>& turns) const {
  const auto counts = std::views::iota(size_t{0}, turns.size() - 1);
  const auto too_few = [&](size_t count) {
    const absl::StatusOr<Prompt> rest = Render(std::span(turns).subspan(count));
    return rest.ok() && std::ssize(rest->tokens) > model_.info().context / 2;
  };
  const int64_t forgotten = std::ranges::partition_point(counts, too_few) - counts.begin();
  turns.erase(turns.begin(), turns.begin() + forgotten);
  for (Turn& turn : turns) turn.end = 0;
  return Render(turns);
}

absl::StatusOr<Prompt> Conversation::Fit(std::vector<Turn>& turns) const {
  const int64_t context = model_.info().context;
  const int64_t room =
      std::min({options_.generate.max_tokens.value_or(kReplyRoom), kReplyRoom, context / 4});
  const size_t before = turns.size();
  ASSIGN_OR_RETURN(Prompt prompt, Continue(turns));
  if (options_.forgets && std::ssize(prompt.tokens) + std::max<int64_t>(room, 1) > context) {
    ASSIGN_OR_RETURN(prompt, Forget(turns));
  }
  if (std::ssize(prompt.tokens) >= context) {
    return Invalid("with this message the conversation has ", prompt.tokens.size(),
                   " tokens, which leave no room in the context of ", context, "; shorten it",
                   turns.size() > 1 ? ", /undo or /clear, pass --context-shift" : "",
                   ", or raise -c");
  }
  if (const size_t forgotten = before - turns.size(); forgotten > 0) {
    Notify(Cat("the context of ", context, " tokens (-c) is full; forgetting the oldest ",
               forgotten == 1 ? "turn" : Cat(forgotten, " turns")));
  }
  return prompt;
}

absl::StatusOr<Response> Conversation::Generate(const Prompt& prompt, Listener listener) {
  const ModelState& state = ModelState::Of(model_);
  ASSIGN_OR_RETURN(const ReplyMarkup markup, ReplyMarkup::Create(format_, prompt.text));
  GenerateOptions options = options_.generate;
  options.sequence = &sequence_;
  options.spelled_tokens = markup.SpelledTokens(*state.text.tokenizer);
  ASSIGN_OR_RETURN(Generation generation, model_.Begin(prompt.tokens, options));

  Response response = {.prompt_tokens = std::ssize(prompt.tokens)};
  const auto deliver = [&](const std::vector<ReplyPiece>& pieces) {
    for (const ReplyPiece& piece : pieces) {
      const bool thought = piece.kind == ReplyPiece::Kind::kReasoning;
      (thought ? response.reasoning : response.content) += piece.text;
    }
    return listener(pieces);
  };
  ReplyParser parser(markup);
  Generation* const batch[] = {&generation};
  while (!generation.done()) {
    const size_t read = generation.reply().text.size();
    RETURN_IF_ERROR(model_.Advance(batch, {state.PromptRows()}));
    if (!deliver(parser.Push(generation.reply().text.substr(read)))) generation.Cancel();
  }
  deliver(parser.Finish());
  RETURN_IF_ERROR(generation.status());
  response.ended_in_reasoning = parser.in_reasoning();
  response.reply = generation.reply();
  return response;
}

absl::StatusOr<Response> Conversation::Say(const std::optional<std::string>& message,
                                           Listener listener) {
  std::vector<Turn> turns = turns_;
  if (!message) turns.pop_back();
  turns.push_back({message ? *message : turns_.back().message});
  ASSIGN_OR_RETURN(Prompt prompt, Fit(turns));
  ASSIGN_OR_RETURN(Response response, Generate(prompt, listener));
  if (response.withdrawn()) return response;

  const Reply& reply = response.reply;
  tokens_ = std::move(prompt.tokens);
  tokens_.insert(tokens_.end(), reply.tokens.begin(), reply.tokens.end());
  response.message = turns.back().message;
  turns.back().answer = response.content;
  // Neither a stop string nor an unfinished thought belongs in the history.
  if (!options_.exact_history && reply.stop_string.empty() && !response.ended_in_reasoning) {
    // The template closes the turn, perhaps with another token than the model did.
    turns.back().end = std::ssize(tokens_) - (reply.finish_reason == FinishReason::kStop);
  }
  turns_ = std::move(turns);
  return response;
}

}  // namespace lathe::cli
