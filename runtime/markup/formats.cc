#include "runtime/markup/formats.h"

namespace lathe {
namespace {

using enum CallSpelling::Body;

CallSpelling JsonList(std::string_view open) {
  return {.list_open = open, .separator = ", ", .list_close = "]"};
}

CallSpelling NameAndJson(std::string_view open, std::string_view after_name, bool leading = false) {
  return {.body = kJson, .open = open, .after_name = after_name, .leading = leading};
}

}  // namespace

const std::vector<ReasoningFormat>& ReasoningFormats() {
  static const std::vector<ReasoningFormat> formats = {
      // gpt-oss.
      {.signs = {"<|channel|>", "<|message|>"},
       .open = "<|channel|>analysis<|message|>",
       .close = "<|end|>",
       .resume = "<|start|>assistant",
       .content_open = "<|channel|>final<|message|>",
       .aside_open = "<|channel|>commentary<|message|>",
       .silent = {"<|channel|>final*<|message|>"},
       .reserved = true},
      // Gemma 4.
      {.signs = {"<|channel>"},
       .open = "<|channel>thought\n",
       .close = "<channel|>",
       .reserved = true},
      // Mistral.
      {.signs = {"[THINK]"}, .open = "[THINK]", .close = "[/THINK]"},
      // Granite 3.2.
      {.signs = {"Here is my thought process:"},
       .open = "Here is my thought process:",
       .close = "Here is my response:"},
      // Granite 3.3.
      {.signs = {"</think>", "<response></response>"},
       .open = "<think>",
       .close = "</think>",
       .silent = {"<response>", "</response>"}},
      // Qwen3 and later, DeepSeek and GLM.
      {.signs = {"</think>"}, .open = "<think>", .close = "</think>"},
      {.signs = {"<think>"}, .open = "<think>", .close = "</think>"},
  };
  return formats;
}

const std::vector<CallFormat>& CallFormats() {
  static const std::vector<CallFormat> formats = {
      // gpt-oss names the recipient after the channel, and its template does so before.
      {.signs = {"<|channel|>", "functions."},
       .triggers = {"to=functions."},
       .spellings = {NameAndJson("<|channel|>commentary to=functions.",
                                 " <|constrain|>json<|message|>"),
                     NameAndJson(" to=functions.", "<|channel|>commentary json<|message|>", true),
                     NameAndJson("<|channel|>commentary to=functions.", "*<|message|>"),
                     NameAndJson("<|channel|>analysis to=functions.", "*<|message|>"),
                     NameAndJson(" to=functions.", "*<|message|>", true)},
       .one_call_a_turn = true},
      // Gemma 4.
      {.signs = {"<|tool_call>"},
       .triggers = {"<|tool_call>"},
       .spellings = {{.body = kJson,
                      .open = "<|tool_call>call:",
                      .quote = "<|\"|>",
                      .close = "<tool_call|>"}}},
      // DeepSeek-V3.2.
      {.signs = {"｜DSML｜", "function_calls>"},
       .triggers = {"<｜DSML｜"},
       .spellings = {{.body = kTags,
                      .list_open = "<｜DSML｜function_calls>\n",
                      .open = "<｜DSML｜invoke name=\"",
                      .after_name = "\">\n",
                      .key_open = "<｜DSML｜parameter name=\"",
                      .key_close = "\" string=\"false\">",
                      .string_key_close = "\" string=\"true\">",
                      .value_close = "</｜DSML｜parameter>\n",
                      .close = "</｜DSML｜invoke>\n",
                      .list_close = "</｜DSML｜function_calls>"}}},
      // DeepSeek-V3 and R1.
      {.signs = {"<｜tool▁calls▁begin｜>", "```json"},
       .triggers = {"<｜tool▁calls▁begin｜>"},
       .spellings = {{.body = kJson,
                      .list_open = "<｜tool▁calls▁begin｜>",
                      .open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                      .after_name = "\n```json\n",
                      .close = "\n```<｜tool▁call▁end｜>",
                      .separator = "\n",
                      .list_close = "<｜tool▁calls▁end｜>"}},
       .drops_calls = true},
      // DeepSeek-V3.1.
      {.signs = {"<｜tool▁calls▁begin｜>"},
       .triggers = {"<｜tool▁calls▁begin｜>"},
       .spellings = {{.body = kJson,
                      .list_open = "<｜tool▁calls▁begin｜>",
                      .open = "<｜tool▁call▁begin｜>",
                      .after_name = "<｜tool▁sep｜>",
                      .close = "<｜tool▁call▁end｜>",
                      .list_close = "<｜tool▁calls▁end｜>"}}},
      // Mistral, from Small 3.2 on, and before.
      {.signs = {"[TOOL_CALLS]", "[ARGS]"},
       .triggers = {"[TOOL_CALLS]"},
       .spellings = {NameAndJson("[TOOL_CALLS]", "[ARGS]"),
                     NameAndJson("[TOOL_CALLS]", "[CALL_ID]*[ARGS]")},
       .short_ids = true},
      {.signs = {"[TOOL_CALLS]"},
       .triggers = {"[TOOL_CALLS]"},
       .spellings = {JsonList("[TOOL_CALLS] [")},
       .short_ids = true},
      // GLM, from 4.7 on, and before.
      {.signs = {"<tool_call>", "</arg_key><arg_value>"},
       .triggers = {"<tool_call>"},
       .spellings = {{.body = kTags,
                      .open = "<tool_call>",
                      .key_open = "<arg_key>",
                      .key_close = "</arg_key><arg_value>",
                      .value_close = "</arg_value>",
                      .close = "</tool_call>"}}},
      {.signs = {"<tool_call>", "<arg_key>"},
       .triggers = {"<tool_call>"},
       .spellings = {{.body = kTags,
                      .open = "<tool_call>",
                      .after_name = "\n",
                      .key_open = "<arg_key>",
                      .key_close = "</arg_key>\n<arg_value>",
                      .value_close = "</arg_value>\n",
                      .close = "</tool_call>",
                      .separator = "\n"}}},
      // Qwen3-Coder, Qwen3.5 and 3.6.
      {.signs = {"<tool_call>", "<function=", "<parameter="},
       .triggers = {"<tool_call>"},
       .spellings = {{.body = kTags,
                      .open = "<tool_call>\n<function=",
                      .after_name = ">\n",
                      .key_open = "<parameter=",
                      .key_close = ">\n",
                      .value_close = "\n</parameter>\n",
                      .close = "</function>\n</tool_call>",
                      .separator = "\n"}}},
      // Granite 3. Its models write either marker, whatever the template asks for.
      {.signs = {"<|tool_call|>"},
       .triggers = {"<|tool_call|>", "<tool_call>"},
       .spellings = {JsonList("<|tool_call|> ["), JsonList("<tool_call> [")}},
      // Hermes's format: Qwen2.5, Qwen3 and Granite 4.
      {.signs = {"<tool_call>"},
       .triggers = {"<tool_call>"},
       .spellings = {{.open = "<tool_call>\n", .close = "\n</tool_call>", .separator = "\n"}}},
      // Llama 3.1 to 3.3. A <|python_tag|> may come first, which prints nothing.
      {.signs = {"<|start_header_id|>", "\"parameters\""},
       .triggers = {R"({"name")", R"({"type": "function")"},
       .spellings = {{.arguments_key = "parameters", .leading = true}},
       .one_call_a_turn = true},
  };
  return formats;
}

}  // namespace lathe
