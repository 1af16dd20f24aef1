#include "tools/server/apis/chat_dialect.h"

#include <algorithm>
#include <utility>

#include "support/status.h"

namespace lathe::server {
namespace {

// Marks where a message that is to be continued ends in the rendered text.
constexpr std::string_view kCut = "LATHECONTINUESHERE";

Json ToJson(const Message& message) {
  Json result = {{"role", message.role}, {"content", message.content}};
  if (!message.name.empty()) result["name"] = message.name;
  if (!message.reasoning.empty()) result["reasoning_content"] = message.reasoning;
  if (!message.call_id.empty()) result["tool_call_id"] = message.call_id;
  for (const Message::Call& call : message.calls) {
    result["tool_calls"].push_back(
        {{"id", call.id},
         {"type", "function"},
         {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
  }
  return result;
}

absl::Status CutAtMark(ChatPrompt& prompt) {
  const size_t end = prompt.text.rfind(kCut);
  if (end == std::string::npos) {
    return Invalid(
        "the chat template cannot continue the assistant's message; end with the user's");
  }
  prompt.text.resize(end);
  std::erase_if(prompt.plain, [&](ByteRange range) { return range.begin >= end; });
  for (ByteRange& range : prompt.plain) range.end = std::min(range.end, end);
  return absl::OkStatus();
}

}  // namespace

ChatDialect::ChatDialect(const ChatTemplates& templates, const PromptOptions& defaults,
                         bool has_tools)
    : templates_(templates),
      defaults_(defaults),
      options_{.template_source = defaults.chat_template,
               .control_tokens_in_messages = defaults.control_tokens_in_messages} {
  const auto source = ChatTemplateSource(templates, has_tools, options_);
  if (!source.ok()) {
    status_ = Invalid("the model has no chat template; use /v1/completions, or start the server ",
                      "with --chat-template");
    return;
  }
  markup_ = MarkupFormat::Detect(*source);
  options_.template_source = std::string(*source);
  takes_system_ = Keeps({"system", "user"}, has_tools);
  takes_late_system_ = Keeps({"system", "user", "assistant", "system", "user"}, has_tools);
  takes_repeated_user_ = Keeps({"user", "user"}, has_tools);
}

bool ChatDialect::Keeps(std::initializer_list<const char*> roles, bool has_tools) const {
  const auto content = [](size_t index) { return Cat("message number ", index); };
  Json messages = Json::array();
  for (const char* role : roles) messages.push_back(ToJson({role, content(messages.size())}));
  Json request = {{"messages", std::move(messages)}};
  if (has_tools) {  // A template that is only for tools may fail without one.
    Inquiry sample;
    sample.AddTool("sample", "", nullptr, /*strict=*/false);
    request["tools"] = std::move(sample.tools);
  }
  const auto prompt = RenderChat(templates_, request, options_);
  if (!prompt.ok()) return false;
  size_t at = 0;
  for (size_t index = 0; index < roles.size(); ++index) at = prompt->text.find(content(index), at);
  return at != std::string::npos;
}

// No message changes its place, so a longer conversation starts with the same tokens.
std::vector<Message> ChatDialect::Fit(const std::vector<Message>& messages) const {
  std::vector<Message> fitted;
  bool opening = true;
  for (Message message : messages) {
    if (message.role == "developer") message.role = "system";
    opening &= message.role == "system";
    if (message.role == "system" && !(opening ? takes_system_ : takes_late_system_)) {
      message.role = "user";
    }
    const bool repeats = !fitted.empty() && fitted.back().role == message.role;
    if (repeats && (opening || (message.role == "user" && !takes_repeated_user_))) {
      fitted.back().content += "\n\n" + message.content;
    } else {
      fitted.push_back(std::move(message));
    }
  }
  return fitted;
}

absl::StatusOr<ChatPrompt> ChatDialect::Render(const Inquiry& inquiry) const {
  RETURN_IF_ERROR(status_);
  const auto has_calls = [](const Message& message) { return !message.calls.empty(); };
  if (!markup_.calls && !markup_.writes_past_calls &&
      std::ranges::any_of(inquiry.messages, has_calls)) {
    return Invalid("the chat template would drop the conversation's tool calls; leave them out, ",
                   "or pass a --chat-template that has tools");
  }
  // As variables, these are no error where the template has no use for them: agents always send
  // them.
  Json request = inquiry.variables;
  if (const auto thinking = inquiry.thinking ? inquiry.thinking : defaults_.thinking) {
    for (const char* name : {"enable_thinking", "thinking"}) request.emplace(name, *thinking);
  }
  if (defaults_.reasoning_effort) request.emplace("reasoning_effort", *defaults_.reasoning_effort);

  std::vector<Message> messages = Fit(inquiry.messages);
  if (inquiry.continues) {
    messages.back().content += kCut;
    request["add_generation_prompt"] = false;
  }
  if (!inquiry.tools.empty()) request["tools"] = inquiry.tools;
  Json& list = request["messages"] = Json::array();
  for (const Message& message : messages) list.push_back(ToJson(message));
  markup_.Adapt(request);

  absl::StatusOr<ChatPrompt> prompt = RenderChat(templates_, request, options_);
  // A template that runs into one of its limits has been given too much, whatever the error's code.
  if (!prompt.ok()) return Invalid(prompt.status().message());
  if (inquiry.continues) RETURN_IF_ERROR(CutAtMark(*prompt));
  return prompt;
}

}  // namespace lathe::server
