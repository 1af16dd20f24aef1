// A model's text assets, ready for use.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/model.h"
#include "runtime/text/assets.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace lathe {

struct ModelText {
  static absl::StatusOr<ModelText> Create(TextAssets assets);

  absl::Status RequireTokenizer() const;
  absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const;
  absl::StatusOr<Prompt> Chat(std::string_view request_json, const PromptOptions& options) const;

  std::optional<Tokenizer> tokenizer;
  ChatTemplates chat;
  GenerationDefaults generation;
};

}  // namespace lathe
