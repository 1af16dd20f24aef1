#include "frontends/tokenizer/split_rules.h"

#include <initializer_list>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr const char* kContraction = "'(?:s|t|re|ve|m|ll|d)";
constexpr const char* kSymbols = R"( ?[^\s\p{L}\p{N}]+)";
constexpr const char* kSpaces = R"(\s+(?!\S)|\s+)";

std::string FirstOf(std::initializer_list<std::string> alternatives) {
  return absl::StrJoin(alternatives, "|");
}

std::vector<SplitRule> SplitRules() {
  const std::string contraction = Cat("(?i:", kContraction, ")");
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string word = lead + R"(\p{L}+)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower_word = lead + upper + "*" + lower + "+";
  const std::string upper_word = lead + upper + "+" + lower + "*";
  const std::string digit = R"(\p{N})";
  const std::string digits = R"(\p{N}{1,3})";
  const std::string symbols = Cat(kSymbols, R"([\r\n]*)");
  const std::string path_symbols = Cat(kSymbols, R"([\r\n/]*)");
  const std::string spaces = FirstOf({R"(\s*[\r\n]+)", kSpaces});
  const std::string llama3 = FirstOf({contraction, word, digits, symbols, spaces});

  return {
      {.names = {"gpt-2"}, .patterns = {Gpt2Pattern()}},
      {.names = {"smollm", "starcoder", "refact", "command-r"}, .patterns = {digit, Gpt2Pattern()}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {llama3},
       .ignore_merges = true,
       .add_bos = true},
      {.names = {"glm4"}, .patterns = {llama3}, .ignore_merges = true},
      {.names = {"qwen2", "deepseek-r1-qwen"},
       .patterns = {FirstOf({contraction, word, digit, symbols, spaces})},
       .nfc = true},
      {.names = {"qwen35"},
       .patterns = {FirstOf({contraction, lead + R"([\p{L}\p{M}]+)", digit,
                             R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", spaces})},
       .nfc = true},
      {.names = {"gpt-4o", "llama4"},
       .patterns = {FirstOf({lower_word + contraction + "?", upper_word + contraction + "?", digits,
                             path_symbols, spaces})}},
      {.names = {"tekken"},
       .patterns = {FirstOf({lower_word, upper_word, digit, path_symbols, spaces})},
       .ignore_merges = true,
       .add_bos = true},
      {.names = {"deepseek-v3"},
       .patterns = {digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
                    FirstOf({R"([!-/:-@\[-`{-~][A-Za-z]+)",
                             R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)", R"( ?[\p{P}\p{S}]+[\r\n]*)",
                             spaces})}},
  };
}

}  // namespace

std::string Gpt2Pattern() {
  return FirstOf({kContraction, R"( ?\p{L}+)", R"( ?\p{N}+)", kSymbols, kSpaces});
}

absl::StatusOr<SplitRule> FindSplitRule(std::string_view name) {
  std::string known;
  for (const SplitRule& rule : SplitRules()) {
    for (const std::string_view candidate : rule.names) {
      if (candidate == name) return rule;
      known.append(known.empty() ? "" : ", ").append(candidate);
    }
  }
  return Invalid("the pre-tokenizer \"", name, "\" is not supported; lathe knows ", known);
}

}  // namespace lathe
