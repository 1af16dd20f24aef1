// Clients send back calls in OpenAI's shape, which not every template can take.
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/markup/cursor.h"
#include "runtime/markup/formats.h"
#include "runtime/markup/markup.h"
#include "runtime/markup/tools.h"
#include "support/status.h"

namespace lathe {
namespace {

bool HasCalls(const Json& message) {
  const Json& calls = MemberOf(message, "tool_calls");
  return calls.is_array() && !calls.empty();
}

std::string TextOf(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Content is a string, a list of parts or nothing.
bool IsBlank(const Json& content) {
  return content.is_string() ? content.get_ref<const std::string&>().empty() : content.empty();
}

void AppendText(Json& message, std::string_view gap, const std::string& text) {
  Json& content = message["content"];
  if (IsBlank(content)) {
    content = text;
  } else if (content.is_string()) {
    content = Cat(TextOf(content), gap, text);
  } else if (content.is_array()) {
    content.push_back({{"type", "text"}, {"text", Cat(gap, text)}});
  }
}

// For a spelling whose arguments are JSON.
std::string WriteCall(const CallSpelling& spelling, const std::string& name,
                      const std::string& arguments) {
  if (spelling.body != CallSpelling::Body::kObject) {
    return Cat(spelling.open, name, spelling.after_name, arguments, spelling.close);
  }
  return Cat(spelling.open, "{\"name\": ", QuoteJson(name), ", \"", spelling.arguments_key,
             "\": ", arguments, "}", spelling.close);
}

void MoveCallsToContent(Json& message, const CallSpelling& spelling) {
  std::string text;
  for (const Json& call : message["tool_calls"]) {
    const Json& function = call.contains("function") ? call["function"] : call;
    if (!function.contains("name") || !function.contains("arguments")) return;
    text += text.empty() ? spelling.list_open : spelling.separator;
    text += WriteCall(spelling, TextOf(function["name"]), TextOf(function["arguments"]));
  }
  AppendText(message, "\n", Cat(text, spelling.list_close));
  message.erase("tool_calls");
}

void ListTools(Json& messages, const Json& tools, const CallSpelling& spelling) {
  std::string text = "You can call these functions:\n";
  for (const Json& tool : tools) text += Cat(TextOf(tool), "\n");
  text += Cat("\nTo call one, write this, with its arguments as a JSON object:\n",
              spelling.list_open, WriteCall(spelling, "NAME", "ARGUMENTS"), spelling.list_close);
  if (MemberOf(messages[0], "role") != "system") {
    messages.insert(messages.begin(), Json{{"role", "system"}});
  }
  AppendText(messages[0], "\n\n", text);
}

// Numbered as they appear, so that a longer conversation starts with the same tokens.
void ShortenIds(Json& messages) {
  std::map<std::string, size_t> numbers;
  const auto shorten = [&](Json& object, const char* key) {
    if (!MemberOf(object, key).is_string()) return;
    const size_t number = numbers.emplace(TextOf(object[key]), numbers.size()).first->second;
    object[key] = absl::StrFormat("call%05d", number);
  };
  for (Json& message : messages) {
    shorten(message, "tool_call_id");
    if (!HasCalls(message)) continue;
    for (Json& call : message["tool_calls"]) shorten(call, "id");
  }
}

// Each call becomes a turn of its own, followed by its result.
Json SplitTurns(Json messages) {
  Json turns = Json::array();
  for (size_t next = 0; next < messages.size();) {
    Json turn = std::move(messages[next++]);
    if (!HasCalls(turn)) {
      turns.push_back(std::move(turn));
      continue;
    }
    std::multimap<std::string, Json*> results;
    const size_t first_result = next;
    for (; next < messages.size() && MemberOf(messages[next], "role") == "tool"; ++next) {
      results.emplace(TextOf(MemberOf(messages[next], "tool_call_id")), &messages[next]);
    }
    // gpt-oss refuses a call that has both.
    for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
      if (!IsBlank(MemberOf(turn, "content"))) turn.erase(key);
    }
    for (Json& call : std::exchange(turn["tool_calls"], {})) {
      const auto result = results.find(TextOf(MemberOf(call, "id")));
      turn["tool_calls"] = Json::array({std::move(call)});
      turns.push_back(std::exchange(turn, {{"role", "assistant"}}));
      if (result == results.end()) continue;
      turns.push_back(std::exchange(*result->second, {}));
      results.erase(result);
    }
    for (size_t i = first_result; i < next; ++i) {
      if (!messages[i].is_null()) turns.push_back(std::move(messages[i]));
    }
  }
  return turns;
}

}  // namespace

void MarkupFormat::Adapt(Json& request) const {
  const Json& given = MemberOf(request, "messages");
  if (!calls || !given.is_array() || given.empty()) return;
  Json& messages = request["messages"];
  if (calls->short_ids) ShortenIds(messages);
  if (calls->one_call_a_turn) messages = SplitTurns(std::move(messages));

  const CallSpelling& spelling = calls->spellings.front();
  if (spelling.body == CallSpelling::Body::kTags || !spelling.quote.empty()) return;
  const bool dropped = !writes_past_calls || calls->drops_calls;
  for (Json& message : messages) {
    if (dropped && HasCalls(message)) MoveCallsToContent(message, spelling);
  }
  const Json& tools = MemberOf(request, "tools");
  if (!lists_tools && tools.is_array() && !tools.empty()) ListTools(messages, tools, spelling);
}

}  // namespace lathe
