// A request in no API's terms, and the reading of what the APIs have in common.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "lathe/model.h"
#include "runtime/markup/markup.h"
#include "support/json.h"
#include "tools/server/apis/field.h"

namespace lathe::server {

inline constexpr int64_t kMostChoices = 128;
inline constexpr int64_t kMostLogprobs = 100;

struct Message {
  struct Call {
    std::string id;
    std::string name;
    std::string arguments;  // JSON.
  };

  std::string role;
  std::string content;
  std::string reasoning;
  std::vector<Call> calls;
  std::string call_id;  // The call that a tool's message answers.
  std::string name;
};

struct Inquiry {
  using RawPrompt = std::variant<std::string, std::vector<int32_t>>;

  // The fields for sampling and for reasoning. Every API takes the others' too, and llama-server's.
  void ReadSettings(const Field& body);
  // `format` has the type, and `holder` the schema.
  void ReadFormat(const Field& format, const Field& holder);
  // OpenAI's tool_choice and parallel_tool_calls, in the forms of both its APIs.
  void ReadToolChoice(const Field& body);

  void AddTool(const std::string& name, const std::string& description, const Json& parameters,
               bool strict);
  // Limits the calls to those that are named in this way. The prompt still offers every tool.
  void Allow(const Field& name);
  // The last message if it has this role, or else a new one.
  Message& Turn(std::string_view role);

  // Either prompts as they are,
  std::vector<RawPrompt> prompts;
  // or a conversation.
  std::vector<Message> messages;
  bool continues = false;  // The reply goes on from a last message of the assistant's.
  Json tools = Json::array();
  Json variables = Json::object();  // For the template.
  std::optional<bool> thinking;

  ToolChoice tool_choice = ToolChoice::kAuto;
  std::set<std::string> tool_names;
  std::set<std::string> allowed_tools;  // Empty, it allows them all.
  bool parallel_calls = true;
  std::optional<Json> schema;
  bool splits_reasoning = true;
  std::optional<int64_t> reasoning_budget;

  GenerateOptions options;
  int64_t choices = 1;  // For each prompt.
  bool cache_prompt = true;
  bool stream = false;
  bool only_counts = false;
};

// Joins with a line break, unless one of the two is empty.
void AppendLine(std::string& text, std::string_view line);

// A string, or a list of parts that are text.
std::string ReadText(const Field& content);

}  // namespace lathe::server
