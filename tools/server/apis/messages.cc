// Anthropic's Messages, and the counting of their tokens.
#include <optional>
#include <utility>

#include "support/status.h"
#include "tools/server/apis/protocol.h"

namespace lathe::server {
namespace {

using Kind = ReplyPiece::Kind;

std::string ReadSystem(const Field& system) {
  if (!system.json().is_array()) return system.String();
  std::string text;
  for (const Field& block : system.Items()) {
    block["type"].OneOf({"text"});
    const std::string part = block["text"].Required().String();
    // Claude Code starts with this note to Anthropic, which changes and so would defeat the cache.
    if (!part.starts_with("x-anthropic-billing-header:")) AppendLine(text, part);
  }
  return text;
}

// Messages of one role in a row are one turn, and a tool's result is a turn of its own.
void ReadMessage(const Field& message, Inquiry& inquiry) {
  const std::string role = message["role"].Required().OneOf({"user", "assistant", "system"});
  const Field content = message["content"].Required();
  if (!content.json().is_array()) return AppendLine(inquiry.Turn(role).content, content.String());
  for (const Field& block : content.Items()) {
    const Field kind = block["type"].Required();
    const std::string type = role == "assistant"
                                 ? kind.OneOf({"text", "thinking", "redacted_thinking", "tool_use"})
                                 : kind.OneOf({"text", "tool_result"});
    if (type == "text") {
      AppendLine(inquiry.Turn(role).content, block["text"].Required().String());
    } else if (type == "thinking") {
      AppendLine(inquiry.Turn(role).reasoning, block["thinking"].String());
    } else if (type == "tool_use") {
      inquiry.Turn(role).calls.push_back({block["id"].Required().String(),
                                          block["name"].Required().String(),
                                          Dump(block["input"].Required().json())});
    } else if (type == "tool_result") {
      // Templates have no place for the flag.
      const char* lead = block["is_error"].Bool().value_or(false) ? "Error: " : "";
      inquiry.messages.push_back({.role = "tool",
                                  .content = lead + ReadText(block["content"]),
                                  .call_id = block["tool_use_id"].Required().String()});
    }
  }
}

void ReadTools(const Field& body, Inquiry& inquiry) {
  for (const Field& tool : body["tools"].Items()) {
    tool["type"].OneOf({"custom"});
    inquiry.AddTool(tool["name"].Required().String(), tool["description"].String(),
                    tool["input_schema"].Required().json(), tool["strict"].Bool().value_or(false));
  }
  const Field choice = body["tool_choice"];
  const std::string type = choice["type"].OneOf({"auto", "none", "any", "tool"});
  if (type != "auto") {
    inquiry.tool_choice = type == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  }
  if (type == "tool") inquiry.Allow(choice["name"]);
  inquiry.parallel_calls = !choice["disable_parallel_tool_use"].Bool().value_or(false);
}

const char* StopReason(Ending ending) {
  switch (ending) {
    case Ending::kStopString:
      return "stop_sequence";
    case Ending::kCalls:
      return "tool_use";
    case Ending::kMaxTokens:
      return "max_tokens";
    case Ending::kContextFull:
      return "model_context_window_exceeded";
    default:
      return "end_turn";
  }
}

Json UsageOf(const Usage& usage) {
  return {{"input_tokens", usage.prompt - usage.cached},
          {"cache_read_input_tokens", usage.cached},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", usage.reply},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning}}}};
}

class Messages : public Protocol {
 public:
  void Read(const Field& body, Inquiry& inquiry) override {
    body.RefuseAny({"container", "mcp_servers", "compaction", "thread"});
    for (const Field& edit : body["context_management"]["edits"].Items()) {
      // Claude Code always sends this one. Here the template decides what reasoning stays.
      if (!edit["type"].String().starts_with("clear_thinking")) {
        edit.Refuse("is not supported; shorten the conversation before sending it");
      }
    }
    if (std::string system = ReadSystem(body["system"]); !system.empty()) {
      inquiry.messages.push_back({"system", std::move(system)});
    }
    const std::vector<Field> messages = body["messages"].Required().Items();
    for (const Field& message : messages) ReadMessage(message, inquiry);
    if (messages.empty() || inquiry.messages.empty()) {
      return body["messages"].Refuse("is empty; send at least one");
    }
    const Message& last = inquiry.messages.back();
    inquiry.continues = last.role == "assistant" && last.calls.empty();
    ReadTools(body, inquiry);

    const Field output = body["output_config"];
    const Field format = output["format"] ? output["format"] : body["output_format"];
    inquiry.ReadFormat(format, format);
  }

  void Begin(int64_t prompt_tokens) override {
    reply_ = {{"id", NewId("msg_")},      {"type", "message"},
              {"role", "assistant"},      {"model", model()},
              {"content", Json::array()}, {"stop_reason", nullptr},
              {"stop_sequence", nullptr}, {"usage", UsageOf({.prompt = prompt_tokens})}};
    Event("message_start", {{"message", reply_}});
  }

  void Add(const ReplyPiece& piece, std::span<const ScoredToken> tokens) override {
    if (piece.kind != Kind::kToolCall) return AddText(piece.kind, piece.text);
    absl::StatusOr<Json> input = ParseJson(piece.text, "arguments");
    // A number may be well formed, and still too large to hold.
    if (!input.ok()) return AddText(Kind::kContent, Cat(piece.name, piece.text));
    OpenBlock(Kind::kToolCall, {{"type", "tool_use"},
                                {"id", NewId("toolu_")},
                                {"name", piece.name},
                                {"input", Json::object()}});
    Delta({{"type", "input_json_delta"}, {"partial_json", piece.text}});
    block_["input"] = *std::move(input);
    CloseBlock();
    called_ = true;
  }

  void EndChoice(Ending ending, const Outcome& outcome) override {
    CloseBlock();
    if (ending == Ending::kCalls && !called_) ending = Ending::kEndToken;
    reply_["stop_reason"] = StopReason(ending);
    if (ending == Ending::kStopString) reply_["stop_sequence"] = outcome.stop_string;
  }

  Json End(const Usage& usage, const Outcome& outcome) override {
    reply_["usage"] = UsageOf(usage);
    reply_["timings"] = Timings(outcome);
    const Json delta = {{"stop_reason", reply_["stop_reason"]},
                        {"stop_sequence", reply_["stop_sequence"]}};
    Event("message_delta",
          {{"delta", delta}, {"usage", reply_["usage"]}, {"timings", reply_["timings"]}});
    Event("message_stop", Json::object());
    return std::move(reply_);
  }

  void Fail(const ApiError& error) override { Event("error", error.ForAnthropic()); }

 private:
  void AddText(Kind kind, const std::string& text) {
    const std::string type = kind == Kind::kReasoning ? "thinking" : "text";
    if (open_ != kind) {
      Json block = {{"type", type}, {type, ""}};
      if (kind == Kind::kReasoning) block["signature"] = "";
      OpenBlock(kind, std::move(block));
    }
    block_[type].get_ref<std::string&>() += text;
    Delta({{"type", type + "_delta"}, {type, text}});
  }

  void OpenBlock(Kind kind, Json block) {
    CloseBlock();
    open_ = kind;
    block_ = std::move(block);
    Event("content_block_start", {{"index", reply_["content"].size()}, {"content_block", block_}});
  }

  void Delta(Json delta) {
    Event("content_block_delta",
          {{"index", reply_["content"].size()}, {"delta", std::move(delta)}});
  }

  void CloseBlock() {
    if (!open_) return;
    // Some clients send back only the reasoning that had one.
    if (open_ == Kind::kReasoning) Delta({{"type", "signature_delta"}, {"signature", ""}});
    open_.reset();
    Event("content_block_stop", {{"index", reply_["content"].size()}});
    reply_["content"].push_back(std::move(block_));
  }

  void Event(const char* type, Json event) {
    event["type"] = type;
    Emit(type, Dump(event));
  }

  Json reply_;
  Json block_;
  std::optional<Kind> open_;
  bool called_ = false;
};

class CountTokens final : public Messages {
 public:
  void Read(const Field& body, Inquiry& inquiry) override {
    Messages::Read(body, inquiry);
    inquiry.only_counts = true;
  }

  Json End(const Usage& usage, const Outcome& outcome) override {
    return {{"input_tokens", usage.prompt}};
  }
};

}  // namespace

std::unique_ptr<Protocol> MessagesProtocol() { return std::make_unique<Messages>(); }
std::unique_ptr<Protocol> CountTokensProtocol() { return std::make_unique<CountTokens>(); }

}  // namespace lathe::server
