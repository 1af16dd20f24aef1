#include "tests/markup/families.h"

#include <algorithm>

#include "runtime/text/chat.h"

namespace lathe {
namespace {

constexpr const char* kThink = "<think>\n{{ thought }}\n</think>\n\n";

std::string EachArgument(const std::string& text) {
  return "{% for key, value in f.arguments.items() %}{% set bare = value if value is string else "
         "value | tojson %}" +
         text + "{% endfor %}";
}

std::vector<ReplyPiece> ParseParts(const ReplyMarkup& markup,
                                   const std::vector<std::string_view>& parts) {
  std::vector<ReplyPiece> all;
  const auto add = [&](const std::vector<ReplyPiece>& pieces) {
    for (const ReplyPiece& piece : pieces) {
      EXPECT_FALSE(piece.text.empty());
      if (all.empty() || all.back().kind != piece.kind || !piece.name.empty()) {
        all.push_back(piece);
      } else {
        all.back().text += piece.text;
      }
    }
  };
  ReplyParser parser(markup);
  for (const std::string_view part : parts) add(parser.Push(part));
  add(parser.Finish());
  return all;
}

}  // namespace

std::string Family::Template() const {
  return R"({# Shows no tools. #}{% macro spell(x) %}{% if x is string %}<|"|>{{ x }}<|"|>)"
         "{% elif x is mapping %}{{ '{' }}{% for k, v in x | dictsort %}{{ k }}:{{ spell(v) }}"
         "{{ '' if loop.last else ',' }}{% endfor %}}"
         "{% elif x is sequence %}[{% for v in x %}{{ spell(v) }}{{ '' if loop.last else ',' }}"
         "{% endfor %}]{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
         "{% set m = messages[-1] %}{% set thought = m.reasoning_content %}{% if thought %}" +
         reasoning + "{% endif %}{% if m.content %}" + before_content +
         "{{ m.content }}{% endif %}{% if m.tool_calls %}" + before_calls +
         "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}" +
         after_calls + "{% endif %}";
}

const std::vector<Family>& Families() {
  const std::string line = "{{ '' if loop.first else '\\n' }}";
  const std::string listed = "{{ '' if loop.first else ', ' }}{{ f | tojson }}";
  static const std::vector<Family> families = {
      {"Llama3", "",
       R"({# <|start_header_id|> #}{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})",
       "", "", "", false, false},
      {"MistralNemo", "", listed, "[TOOL_CALLS][", "]"},
      {"Ministral", "[THINK]{{ thought }}[/THINK]",
       "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"},
      {"Qwen3", kThink, line + "<tool_call>\n{{ f | tojson }}\n</tool_call>"},
      {"Qwen35", kThink,
       line + "<tool_call>\n<function={{ f.name }}>\n" +
           EachArgument("<parameter={{ key }}>\n{{ bare }}\n</parameter>\n") +
           "</function>\n</tool_call>"},
      {"Gemma4", "<|channel>thought\n{{ thought }}\n<channel|>",
       "<|tool_call>call:{{ f.name }}{{ spell(f.arguments) }}<tool_call|>"},
      {"DeepSeekV3", kThink,
       line + "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n```json\n"
              "{{ f.arguments | tojson }}\n```<｜tool▁call▁end｜>",
       "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"},
      {"DeepSeekV31", kThink,
       "<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>{{ f.arguments | tojson "
       "}}<｜tool▁call▁end｜>",
       "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"},
      {"DeepSeekV32", kThink,
       "<｜DSML｜invoke name=\"{{ f.name }}\">\n" +
           EachArgument("<｜DSML｜parameter name=\"{{ key }}\" string=\""
                        "{{ (value is string) | tojson }}\">{{ bare }}</｜DSML｜parameter>\n") +
           "</｜DSML｜invoke>\n",
       "<｜DSML｜function_calls>\n", "</｜DSML｜function_calls>"},
      {"Glm46", kThink,
       line + "<tool_call>{{ f.name }}\n" +
           EachArgument("<arg_key>{{ key }}</arg_key>\n<arg_value>{{ bare }}</arg_value>\n") +
           "</tool_call>"},
      {"Glm5", kThink,
       "<tool_call>{{ f.name }}" +
           EachArgument("<arg_key>{{ key }}</arg_key><arg_value>{{ bare }}</arg_value>") +
           "</tool_call>"},
      {"GptOss", "<|channel|>analysis<|message|>{{ thought }}<|end|><|start|>assistant",
       " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}",
       "", "", "<|channel|>final<|message|>", false, false},
      {"Granite3", "Here is my thought process:\n{{ thought }}\nHere is my response:\n", listed,
       "<|tool_call|>[", "]"},
  };
  return families;
}

const Family& FamilyNamed(std::string_view name) {
  return *std::ranges::find(Families(), name, &Family::name);
}

const Json& Tools() {
  static const Json tools = Json::parse(R"([
    {"type": "function", "function": {"name": "post", "parameters": {
      "type": "object",
      "properties": {
        "zip": {"$ref": "#/$defs/zip"},
        "text": {"type": "string"},
        "copies": {"type": "integer", "minimum": 1},
        "rush": {"type": "boolean"},
        "size": {"enum": ["1", "large"]},
        "to": {"type": "object", "properties": {"names": {"type": "array"}}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
      "required": ["zip", "copies"],
      "$defs": {"zip": {"type": "string", "pattern": "^[0-9]{5}$"}}}}},
    {"type": "function", "function": {"name": "wait"}}])");
  return tools;
}

const Json& Arguments() {
  static const Json arguments = Json::parse(R"({
    "zip": "10501", "text": "\n  if (a < b) { \"é\\\" ] }\n\n", "copies": 12, "rush": false,
    "size": "1", "to": {"names": ["a, b", -1.5, null]}, "note": null})");
  return arguments;
}

Json Call(const std::string& name, const Json& arguments) {
  return {{"function", {{"name", name}, {"arguments", arguments}}}};
}

std::string Written(const Family& family, const Json& message) {
  Json request = {{"messages", Json::array({message})}};
  request["messages"][0]["role"] = "assistant";
  return RenderChat({}, request, {.template_source = family.Template()}).value().text;
}

ReplyMarkup MarkupOf(const Family& family, const ReplyRules& rules, std::string_view prompt) {
  return ReplyMarkup::Create(MarkupFormat::Detect(family.Template()), prompt, rules).value();
}

std::vector<ReplyPiece> Parse(const ReplyMarkup& markup, std::string_view text) {
  std::vector<ReplyPiece> whole = ParseParts(markup, {text});
  std::vector<std::string_view> bytes;
  for (size_t cut = 0; cut < text.size() && !testing::Test::HasFailure(); ++cut) {
    EXPECT_EQ(ParseParts(markup, {text.substr(0, cut), text.substr(cut)}), whole)
        << text << " cut at " << cut;
    bytes.push_back(text.substr(cut, 1));
  }
  if (bytes.size() == text.size()) {
    EXPECT_EQ(ParseParts(markup, bytes), whole) << text;
  }
  return whole;
}

}  // namespace lathe
