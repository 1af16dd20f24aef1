#include "tools/cli/inputs.h"

#include <unistd.h>

#include <iostream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "support/json.h"
#include "support/parsers.h"
#include "support/status.h"
#include "support/text_file.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

std::string NameOf(const std::string& file) { return file == "-" ? "stdin" : file; }

absl::StatusOr<std::string> ReadInput(const std::string& file) {
  if (file != "-") return ReadTextFile(file);
  // Not by the name /dev/stdin, which cannot open a socket.
  std::string bytes(std::istreambuf_iterator(std::cin), {});
  RETURN_IF_ERROR(CheckStdin());
  return DecodeText(std::move(bytes), NameOf(file));
}

// Takes a JSON array too, which is what `tokenize` prints.
absl::StatusOr<std::vector<int32_t>> ParseTokens(const std::string& text) {
  absl::string_view list = absl::StripAsciiWhitespace(text);
  if (absl::EndsWith(list, "]") && absl::ConsumePrefix(&list, "[")) list.remove_suffix(1);
  std::vector<int32_t> tokens;
  for (const absl::string_view field : absl::StrSplit(list, ',')) {
    const std::vector<std::string> words = absl::StrSplit(
        absl::StripAsciiWhitespace(field), absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
    if (words.empty()) return Invalid("a token id is missing; write a list such as 1,2,3");
    for (const std::string& word : words) {
      tokens.push_back(ParseNumber<int32_t>(word).value_or(-1));
      if (tokens.back() >= 0) continue;
      return Invalid("\"", word.substr(0, 24), "\" is not a token id; write a list such as 1,2,3");
    }
  }
  return tokens;
}

}  // namespace

void TextInput::Declare(Options& options) {
  options.push_back({"PROMPT", "TEXT", "The text; without it, -p or -f, stdin", String(text_)});
  options.push_back({.names = "-p,--prompt",
                     .value = "TEXT",
                     .help = "The text, even if it starts with a dash",
                     .parse = String(text_),
                     .once = true,
                     .excludes = {"PROMPT"}});
  options.push_back({.names = "-f,--file",
                     .value = "FILE",
                     .help = "Read the text from a file",
                     .parse = Path(file_),
                     .once = true,
                     .excludes = {"PROMPT", "-p"}});
}

absl::Status TextInput::Check() const {
  if (text_ || file_ != "-" || isatty(STDIN_FILENO) == 0) return absl::OkStatus();
  return Invalid("there is no prompt; give PROMPT, -p or -f, or pipe it in");
}

absl::StatusOr<std::string> TextInput::Read() const { return text_ ? *text_ : ReadInput(file_); }

std::string TextInput::name() const { return text_ ? "the prompt" : NameOf(file_); }

Option TokenInput::Declare() {
  const auto parse = [this](std::string_view text) {
    if (text.starts_with('@')) return Path(file_)(text.substr(1));
    ASSIGN_OR_RETURN(tokens_, ParseTokens(std::string(text)));
    return absl::OkStatus();
  };
  return {.names = "--tokens",
          .value = "IDS",
          .help = "Token ids, such as 1,2,3, or @FILE",
          .parse = parse,
          .once = true};
}

absl::StatusOr<std::vector<int32_t>> TokenInput::Read() const {
  if (file_.empty()) return tokens_;
  ASSIGN_OR_RETURN(const std::string text, ReadInput(file_));
  absl::StatusOr<std::vector<int32_t>> tokens = ParseTokens(text);
  RETURN_IF_ERROR(WithContext(tokens.status(), NameOf(file_)));
  return tokens;
}

void TemplateInput::Declare(Options& options) {
  options.push_back({"--chat-template,--chat-template-file", "FILE",
                     "A Jinja template in place of the model's", Path(file_),
                     "LATHE_CHAT_TEMPLATE"});
  options.push_back({"--control-tokens", "", "Let messages spell control tokens",
                     Switch(options_.control_tokens_in_messages), "LATHE_CONTROL_TOKENS"});
  options.push_back({"--thinking,-rea,--reasoning", "MODE",
                     "Whether the model thinks first: auto, on or off",
                     Choice(thinking_, {"auto", "on", "off"})});
  options.push_back({"--reasoning-effort", "LEVEL", "For templates that take one, such as low",
                     String(options_.reasoning_effort)});
  // llama.cpp's ways to say the last two.
  const auto budget = [this](std::string_view text) {
    if (text == "0") thinking_ = "off";
    if (text == "0" || text == "-1") return absl::OkStatus();
    return Invalid("it takes only 0, for --thinking off, and -1, for no limit");
  };
  options.push_back({"--reasoning-budget", "N", "", budget});
  options.push_back({"--chat-template-kwargs", "JSON", "",
                     [this](std::string_view text) { return SetVariables(text); }});
}

absl::Status TemplateInput::SetVariables(std::string_view text) {
  ASSIGN_OR_RETURN(const Json variables, ParseJson(text, "the value"));
  if (!variables.is_object()) return Invalid("the value is not a JSON object");
  for (const auto& [name, value] : variables.items()) {
    if ((name == "enable_thinking" || name == "thinking") && value.is_boolean()) {
      thinking_ = value.get<bool>() ? "on" : "off";
    } else if (name == "reasoning_effort" && value.is_string()) {
      options_.reasoning_effort = value.get<std::string>();
    } else {
      return Invalid("it takes only enable_thinking, true or false, and reasoning_effort, a ",
                     "string; set \"", name, "\" in a template of your own (--chat-template)");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PromptOptions> TemplateInput::Read() const {
  PromptOptions options = options_;
  if (thinking_ != "auto") options.thinking = thinking_ == "on";
  if (!file_.empty()) {
    absl::StatusOr<std::string> source = ReadInput(file_);
    RETURN_IF_ERROR(WithContext(source.status(), "--chat-template takes a Jinja file"));
    options.chat_template = *std::move(source);
  }
  return options;
}

}  // namespace lathe::cli
