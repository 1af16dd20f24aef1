// What a model needs, beside its program, to read and write text.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

struct ChatTemplates {
  std::map<std::string, std::string> sources;         // By name: "default", "tool_use", ...
  std::map<std::string, std::string> special_tokens;  // Template variables: "bos_token", ...
};

// The model's own sampling settings. A temperature of 0 is greedy.
struct GenerationDefaults {
  float temperature = 0;
  int32_t top_k = 0;  // 0 is off.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  std::vector<int32_t> end_tokens;  // Every one that any of the model's files declares.
  std::vector<int32_t> suppressed_tokens;
  std::vector<std::string> stop_strings;
};

struct TextAssets {
  std::optional<TokenizerSpec> tokenizer;
  ChatTemplates chat;
  GenerationDefaults generation;
};

// The form in which an artifact holds them.
std::string SerializeTextAssets(const TextAssets& assets);
absl::StatusOr<TextAssets> ParseTextAssets(std::string_view bytes);

}  // namespace lathe
