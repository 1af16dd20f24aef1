// OpenAI's Chat Completions, and its older Completions. They differ in what a choice holds.
#include <algorithm>
#include <ctime>
#include <limits>
#include <utility>

#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"
#include "tools/server/apis/protocol.h"

namespace lathe::server {
namespace {

using Kind = ReplyPiece::Kind;

const char* FinishName(Ending ending) {
  if (ending == Ending::kCalls) return "tool_calls";
  return ending == Ending::kMaxTokens || ending == Ending::kContextFull ? "length" : "stop";
}

// Adds each of an object's lists to the list of the same name.
void AppendLists(Json& whole, const Json& part) {
  if (part.is_null()) return;
  for (const auto& list : part.items()) {
    for (const Json& item : list.value()) whole[list.key()].push_back(item);
  }
}

class Choices : public Protocol {
 public:
  void Add(const ReplyPiece& piece, std::span<const ScoredToken> tokens) final {
    const Json logprobs = scores_ ? Logprobs(tokens) : Json();
    if (KeepsLogprobs()) AppendLists(logprobs_, logprobs);
    Emit("", Dump(Chunk(Json::array({Choice(Delta(piece), logprobs, nullptr)}))));
  }

  bool KeepsLogprobs() const final { return !streams(); }

  void EndChoice(Ending ending, const Outcome& outcome) final {
    Json chunk = Chunk(Json::array({Choice(Delta({}), nullptr, FinishName(ending))}));
    chunk["timings"] = Timings(outcome);
    Emit("", Dump(chunk));
    if (logprobs_.is_null() && scores_) logprobs_ = Logprobs({});
    choices_.push_back(Choice(TakeWhole(), std::exchange(logprobs_, {}), FinishName(ending)));
  }

  Json End(const Usage& usage, const Outcome& outcome) final {
    Json reply = Chunk(Json::array());
    reply["usage"] = {{"prompt_tokens", usage.prompt},
                      {"completion_tokens", usage.reply},
                      {"total_tokens", usage.prompt + usage.reply},
                      {"prompt_tokens_details", {{"cached_tokens", usage.cached}}},
                      {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning}}}};
    reply["timings"] = Timings(outcome);
    if (streams_usage_) Emit("", Dump(reply));
    Emit("", "[DONE]");
    reply["object"] = names_.whole;
    reply["choices"] = std::move(choices_);
    return reply;
  }

  void Fail(const ApiError& error) final { Emit("", Dump(error.ForOpenAi())); }

 protected:
  struct Names {
    const char* id;
    const char* chunk;
    const char* whole;
  };

  explicit Choices(Names names) : names_(names) {}

  // After the prompts and the logprobs.
  void ReadChoices(const Field& body, Inquiry& inquiry) {
    const int64_t prompts = std::max<int64_t>(std::ssize(inquiry.prompts), 1);
    inquiry.choices = body.AnyOf({"n", "n_cmpl"}).Integer(1, kMostChoices / prompts).value_or(1);
    const Field format = body["response_format"];
    inquiry.ReadFormat(format, format["json_schema"] ? format["json_schema"] : format);
    streams_usage_ = body["stream_options"]["include_usage"].Bool().value_or(false);
    scores_ = inquiry.options.logprobs.has_value();
  }

  // These two give the members of a choice that hold its text. The first also keeps the piece.
  virtual Json Delta(const ReplyPiece& piece) = 0;
  virtual Json TakeWhole() = 0;
  virtual Json Logprobs(std::span<const ScoredToken> tokens) = 0;

 private:
  Json Choice(Json choice, Json logprobs, Json finish_reason) const {
    choice["index"] = choices_.size();
    choice["logprobs"] = std::move(logprobs);
    choice["finish_reason"] = std::move(finish_reason);
    return choice;
  }

  Json Chunk(Json choices) {
    if (id_.empty()) id_ = NewId(names_.id);
    return {{"id", id_},
            {"object", names_.chunk},
            {"created", created_},
            {"model", model()},
            {"choices", std::move(choices)}};
  }

  const Names names_;
  const std::time_t created_ = std::time(nullptr);
  std::string id_;
  bool streams_usage_ = false;
  bool scores_ = false;
  Json logprobs_;
  Json choices_ = Json::array();
};

class ChatCompletions final : public Choices {
 public:
  ChatCompletions() : Choices({"chatcmpl-", "chat.completion.chunk", "chat.completion"}) {}

  void Read(const Field& body, Inquiry& inquiry) override {
    body.RefuseAny({"functions", "function_call"}, "is not supported; use tools and tool_choice");
    body.RefuseAny({"audio", "web_search_options"});
    for (const Field& modality : body["modalities"].Items()) modality.OneOf({"text"});

    for (const Field& message : body["messages"].Required().Items()) {
      inquiry.messages.push_back(ReadMessage(message));
    }
    if (inquiry.messages.empty()) return body["messages"].Refuse("is empty; send at least one");
    const Message& last = inquiry.messages.back();
    const std::optional<bool> new_turn = body["add_generation_prompt"].Bool();
    if (new_turn) inquiry.variables["add_generation_prompt"] = *new_turn;
    inquiry.continues = body["continue_final_message"].Bool().value_or(new_turn != true) &&
                        last.role == "assistant" && last.calls.empty();

    for (const Field& tool : body["tools"].Items()) {
      tool["type"].OneOf({"function"});
      const Field function = tool["function"].Required();
      inquiry.AddTool(function["name"].Required().String(), function["description"].String(),
                      function["parameters"].json(), function["strict"].Bool().value_or(false));
    }
    inquiry.ReadToolChoice(body);

    const int64_t top = body["top_logprobs"].Integer(0, kMostLogprobs).value_or(0);
    if (body["logprobs"].Bool().value_or(false)) {
      inquiry.options.logprobs = top;
    } else if (top > 0) {
      body["top_logprobs"].Refuse("needs \"logprobs\": true");
    }
    ReadChoices(body, inquiry);
  }

 private:
  static Message ReadMessage(const Field& field) {
    field.RefuseAny({"function_call", "audio"});
    Message message = {
        field["role"].Required().OneOf({"user", "assistant", "system", "developer", "tool"})};
    const Field content = field["content"];
    message.content = ReadText(message.role == "assistant" ? content : content.Required());
    message.reasoning = field.AnyOf({"reasoning_content", "reasoning"}).String();
    message.call_id = field["tool_call_id"].String();
    message.name = field["name"].String();
    for (const Field& call : field["tool_calls"].Items()) {
      call["type"].OneOf({"function"});
      const Field function = call["function"].Required();
      const Field arguments = function["arguments"];
      message.calls.push_back(
          {call["id"].String(), function["name"].Required().String(),
           arguments.json().is_object() ? Dump(arguments.json()) : arguments.String("{}")});
    }
    return message;
  }

  Json Delta(const ReplyPiece& piece) override {
    Json delta = Json::object();
    if (!std::exchange(begun_, true)) delta["role"] = "assistant";
    if (piece.kind == Kind::kToolCall) {
      Json call = {{"id", NewId("call_")},
                   {"type", "function"},
                   {"function", {{"name", piece.name}, {"arguments", piece.text}}}};
      calls_.push_back(call);
      call["index"] = calls_.size() - 1;
      delta["tool_calls"].push_back(std::move(call));
    } else if (!piece.text.empty()) {
      const bool reasons = piece.kind == Kind::kReasoning;
      (reasons ? reasoning_ : content_) += piece.text;
      delta[reasons ? "reasoning_content" : "content"] = piece.text;
    }
    return {{"delta", std::move(delta)}};
  }

  Json TakeWhole() override {
    Json message = {{"role", "assistant"}, {"content", nullptr}};
    if (!content_.empty() || calls_.empty()) message["content"] = std::exchange(content_, {});
    if (!reasoning_.empty()) message["reasoning_content"] = std::exchange(reasoning_, {});
    if (!calls_.empty()) message["tool_calls"] = std::exchange(calls_, {});
    begun_ = false;
    return {{"message", std::move(message)}};
  }

  Json Logprobs(std::span<const ScoredToken> tokens) override {
    Json content = Json::array();
    for (const ScoredToken& token : tokens) content.push_back(token.ToJson(/*with_bytes=*/true));
    return {{"content", std::move(content)}};
  }

  bool begun_ = false;
  std::string content_;
  std::string reasoning_;
  Json calls_;
};

class Completions final : public Choices {
 public:
  Completions() : Choices({"cmpl-", "text_completion", "text_completion"}) {}

  void Read(const Field& body, Inquiry& inquiry) override {
    body.RefuseAny({"echo", "suffix"});
    const Field prompt = body["prompt"].Required();
    const Json& given = prompt.json();
    if (!given.is_array() || given.empty() || given[0].is_number()) {
      inquiry.prompts.push_back(ReadPrompt(prompt));
    } else if (std::ssize(given) > kMostChoices) {
      prompt.Refuse(Cat("has more than ", kMostChoices, " prompts; send fewer"));
    } else {
      for (const Field& item : prompt.Items()) inquiry.prompts.push_back(ReadPrompt(item));
    }
    if (const Field top = body["logprobs"]; top && top.json() != false) {
      inquiry.options.logprobs = top.Integer(0, kMostLogprobs).value_or(0);
    }
    ReadChoices(body, inquiry);
  }

 private:
  static Inquiry::RawPrompt ReadPrompt(const Field& prompt) {
    if (!prompt.json().is_array()) return prompt.String();
    std::vector<int32_t> tokens;
    for (const Json& id : prompt.json()) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
        prompt.Refuse(Cat("must be text or token ids, but item ", tokens.size(), " is no id"));
        break;
      }
      tokens.push_back(id.get<int32_t>());
    }
    return tokens;
  }

  Json Delta(const ReplyPiece& piece) override {
    text_ += piece.text;
    return {{"text", piece.text}};
  }

  Json TakeWhole() override {
    characters_ = 0;
    return {{"text", std::exchange(text_, {})}};
  }

  Json Logprobs(std::span<const ScoredToken> tokens) override {
    Json lists;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
      lists[name] = Json::array();
    }
    for (const ScoredToken& token : tokens) {
      Json top = Json::object();
      for (const ScoredToken& other : token.top) top.emplace(other.Text(), other.logprob);
      top.emplace(token.Text(), token.logprob);
      lists["tokens"].push_back(token.Text());
      lists["token_logprobs"].push_back(token.logprob);
      lists["top_logprobs"].push_back(std::move(top));
      lists["text_offset"].push_back(characters_);
      characters_ +=
          std::ssize(token.bytes) - std::ranges::count_if(token.bytes, unicode::IsContinuation);
    }
    return lists;
  }

  std::string text_;
  int64_t characters_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> ChatCompletionsProtocol() { return std::make_unique<ChatCompletions>(); }
std::unique_ptr<Protocol> CompletionsProtocol() { return std::make_unique<Completions>(); }

}  // namespace lathe::server
