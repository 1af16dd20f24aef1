// OpenAI's Responses, without stored state: a request carries its whole conversation.
#include <ctime>
#include <map>
#include <optional>
#include <utility>

#include "runtime/markup/tools.h"
#include "support/status.h"
#include "tools/server/apis/protocol.h"

namespace lathe::server {
namespace {

using Kind = ReplyPiece::Kind;

// Templates know only functions with plain names. So a tool in a namespace has that before its
// name, and a custom tool, which takes any text, is a function of one string.
struct ToolName {
  std::string ForModel() const { return space.empty() ? name : Cat(space, ".", name); }

  std::string space;
  std::string name;
  bool custom = false;
};

void ReadItem(const Field& item, Inquiry& inquiry) {
  const std::string type =
      item["type"].OneOf({"message", "reasoning", "function_call", "function_call_output",
                          "custom_tool_call", "custom_tool_call_output"});
  if (type == "message") {
    const std::string role =
        item["role"].Required().OneOf({"user", "assistant", "system", "developer"});
    if (role != "assistant") inquiry.messages.push_back({role});
    AppendLine(inquiry.Turn(role).content, ReadText(item["content"].Required()));
  } else if (type == "reasoning") {
    const std::string text = ReadText(item[item["content"].json().empty() ? "summary" : "content"]);
    if (!text.empty()) AppendLine(inquiry.Turn("assistant").reasoning, text);
  } else if (type.ends_with("_output")) {
    inquiry.messages.push_back({.role = "tool",
                                .content = ReadText(item["output"].Required()),
                                .call_id = item["call_id"].Required().String()});
  } else {
    const ToolName tool = {item["namespace"].String(), item["name"].Required().String()};
    inquiry.Turn("assistant")
        .calls.push_back({item["call_id"].Required().String(), tool.ForModel(),
                          type == "function_call" ? item["arguments"].String("{}")
                                                  : Dump({{"input", item["input"].String()}})});
  }
}

class Responses final : public Protocol {
 public:
  void Read(const Field& body, Inquiry& inquiry) override {
    body.RefuseAny({"previous_response_id", "conversation", "prompt", "background"},
                   "is not supported, as nothing is stored; send the whole conversation as input");
    body.RefuseAny({"context_management"});

    const std::string instructions = body["instructions"].String();
    if (!instructions.empty()) inquiry.messages.push_back({"system", instructions});
    if (const Field input = body["input"].Required(); input.json().is_array()) {
      for (const Field& item : input.Items()) ReadItem(item, inquiry);
    } else {
      inquiry.messages.push_back({"user", input.String()});
    }
    if (inquiry.messages.empty()) body["input"].Refuse("is empty; send at least one message");

    Json offered = Json::array();
    for (const Field& tool : body["tools"].Items()) {
      // Agents offer OpenAI's search unasked, and can do without it.
      if (tool["type"].String().starts_with("web_search")) continue;
      offered.push_back(tool.json());
      if (tool["type"].OneOf({"function", "custom", "namespace"}) != "namespace") {
        ReadTool(tool, "", inquiry);
        continue;
      }
      const std::string space = tool["name"].Required().String();
      for (const Field& member : tool["tools"].Items()) ReadTool(member, space, inquiry);
    }
    inquiry.ReadToolChoice(body);
    inquiry.ReadFormat(body["text"]["format"], body["text"]["format"]);

    const int64_t top = body["top_logprobs"].Integer(0, kMostLogprobs).value_or(0);
    for (const Field& extra : body["include"].Items()) {
      if (extra.String() == "message.output_text.logprobs") inquiry.options.logprobs = top;
    }
    if (top > 0) inquiry.options.logprobs = top;

    reply_ = {{"id", NewId("resp_")},
              {"object", "response"},
              {"created_at", std::time(nullptr)},
              {"status", "in_progress"},
              {"error", nullptr},
              {"incomplete_details", nullptr},
              {"output", Json::array()},
              {"tools", std::move(offered)},
              {"tool_choice", body["tool_choice"] ? body["tool_choice"].json() : Json("auto")},
              {"parallel_tool_calls", inquiry.parallel_calls}};
    for (const char* name :
         {"instructions", "max_output_tokens", "metadata", "temperature", "top_p", "text"}) {
      reply_[name] = body[name].json();
    }
  }

  void Begin(int64_t prompt_tokens) override {
    reply_["model"] = model();
    Event("created", {{"response", reply_}});
    Event("in_progress", {{"response", reply_}});
  }

  void Add(const ReplyPiece& piece, std::span<const ScoredToken> tokens) override {
    if (piece.text.empty()) return;
    if (open_ && open_->kind != piece.kind) CloseText("completed");
    if (piece.kind == Kind::kToolCall) return AddCall(piece);
    if (!open_) OpenText(piece.kind);
    open_->text += piece.text;
    if (piece.kind == Kind::kReasoning) {
      return PartEvent("reasoning_text.delta", {{"delta", piece.text}});
    }
    Json logprobs = Json::array();
    for (const ScoredToken& token : tokens) logprobs.push_back(token.ToJson(/*with_bytes=*/false));
    open_->tokens.insert(open_->tokens.end(), tokens.begin(), tokens.end());
    PartEvent("output_text.delta", {{"delta", piece.text}, {"logprobs", std::move(logprobs)}});
  }

  void EndChoice(Ending ending, const Outcome& outcome) override {
    const bool cut = ending == Ending::kMaxTokens || ending == Ending::kContextFull;
    const char* status = cut ? "incomplete" : "completed";
    if (open_) CloseText(status);
    reply_["status"] = status;
    if (cut) reply_["incomplete_details"] = {{"reason", "max_output_tokens"}};
  }

  Json End(const Usage& usage, const Outcome& outcome) override {
    reply_["usage"] = {
        {"input_tokens", usage.prompt},
        {"input_tokens_details", {{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}}},
        {"output_tokens", usage.reply},
        {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
        {"total_tokens", usage.prompt + usage.reply}};
    reply_["timings"] = Timings(outcome);
    Event(reply_["status"].get<std::string>(), {{"response", reply_}});
    return std::move(reply_);
  }

  void Fail(const ApiError& error) override {
    reply_["status"] = "failed";
    reply_["error"] = {{"code", error.status < 500 ? "invalid_prompt" : "server_error"},
                       {"message", error.message}};
    Event("failed", {{"response", reply_}});
  }

 private:
  // A message or some reasoning. Each has one part.
  struct TextItem {
    Json Logprobs(bool with_bytes) const {
      Json list = Json::array();
      for (const ScoredToken& token : tokens) list.push_back(token.ToJson(with_bytes));
      return list;
    }

    Json Part() const {
      if (kind == Kind::kReasoning) return {{"type", "reasoning_text"}, {"text", text}};
      return {{"type", "output_text"},
              {"text", text},
              {"annotations", Json::array()},
              {"logprobs", Logprobs(/*with_bytes=*/true)}};
    }

    Kind kind;
    std::string text;
    std::vector<ScoredToken> tokens;
  };

  void ReadTool(const Field& tool, const std::string& space, Inquiry& inquiry) {
    const ToolName name = {space, tool["name"].Required().String(),
                           tool["type"].OneOf({"function", "custom"}) == "custom"};
    tools_.emplace(name.ForModel(), name);
    std::string description = tool["description"].String();
    if (!name.custom) {
      return inquiry.AddTool(name.ForModel(), description, tool["parameters"].json(),
                             tool["strict"].Bool().value_or(false));
    }
    if (const Field grammar = tool["format"]["definition"]) {
      AppendLine(description, Cat("The input follows this grammar:\n", grammar.String()));
    }
    const Json parameters = {{"type", "object"},
                             {"properties", {{"input", {{"type", "string"}}}}},
                             {"required", Json::array({"input"})},
                             {"additionalProperties", false}};
    inquiry.AddTool(name.ForModel(), description, parameters, /*strict=*/true);
  }

  void OpenText(Kind kind) {
    open_ = TextItem{kind};
    Json item = kind == Kind::kReasoning
                    ? Json{{"id", NewId("rs_")}, {"type", "reasoning"}, {"summary", Json::array()}}
                    : Json{{"id", NewId("msg_")}, {"type", "message"}, {"role", "assistant"}};
    item["status"] = "in_progress";
    item["content"] = Json::array();
    OpenItem(std::move(item));
    PartEvent("content_part.added", {{"part", open_->Part()}});
  }

  void CloseText(const char* status) {
    if (open_->kind == Kind::kReasoning) {
      PartEvent("reasoning_text.done", {{"text", open_->text}});
    } else {
      PartEvent("output_text.done",
                {{"text", open_->text}, {"logprobs", open_->Logprobs(/*with_bytes=*/false)}});
    }
    PartEvent("content_part.done", {{"part", open_->Part()}});
    item_["content"].push_back(open_->Part());
    item_["status"] = status;
    open_.reset();
    CloseItem();
  }

  void AddCall(const ReplyPiece& call) {
    const auto found = tools_.find(call.name);
    const ToolName tool = found == tools_.end() ? ToolName{.name = call.name} : found->second;
    const char* type = tool.custom ? "custom_tool_call" : "function_call";
    const char* key = tool.custom ? "input" : "arguments";
    Json value = call.text;
    if (tool.custom) {
      const Json arguments = Json::parse(call.text, nullptr, /*allow_exceptions=*/false);
      if (const Json& input = MemberOf(arguments, "input"); input.is_string()) value = input;
    }

    Json item = {{"id", NewId(tool.custom ? "ctc_" : "fc_")},
                 {"type", type},
                 {"call_id", NewId("call_")},
                 {"name", tool.name},
                 {key, ""}};
    if (!tool.space.empty()) item["namespace"] = tool.space;
    if (!tool.custom) item["status"] = "in_progress";
    OpenItem(std::move(item));
    ItemEvent(Cat(type, "_", key, ".delta"), {{"delta", value}});
    ItemEvent(Cat(type, "_", key, ".done"), {{key, value}});
    item_[key] = std::move(value);
    if (!tool.custom) item_["status"] = "completed";
    CloseItem();
  }

  void OpenItem(Json item) {
    item_ = std::move(item);
    Event("output_item.added", {{"output_index", reply_["output"].size()}, {"item", item_}});
  }

  void CloseItem() {
    Event("output_item.done", {{"output_index", reply_["output"].size()}, {"item", item_}});
    reply_["output"].push_back(std::move(item_));
  }

  void PartEvent(std::string_view type, Json event) {
    event["content_index"] = 0;
    ItemEvent(type, std::move(event));
  }

  void ItemEvent(std::string_view type, Json event) {
    event["item_id"] = item_["id"];
    event["output_index"] = reply_["output"].size();
    Event(type, std::move(event));
  }

  void Event(std::string_view type, Json event) {
    const std::string name = std::string("response.").append(type);
    event["type"] = name;
    event["sequence_number"] = events_++;
    Emit(name, Dump(event));
  }

  std::map<std::string, ToolName> tools_;
  Json reply_;
  Json item_;  // The one in progress.
  std::optional<TextItem> open_;
  int64_t events_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> ResponsesProtocol() { return std::make_unique<Responses>(); }

}  // namespace lathe::server
