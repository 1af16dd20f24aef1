#include "api/loading/model_text.h"

#include <utility>

#include "runtime/text/chat.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<ModelText> ModelText::Create(TextAssets assets) {
  ModelText text = {.chat = std::move(assets.chat), .generation = std::move(assets.generation)};
  if (assets.tokenizer) {
    ASSIGN_OR_RETURN(text.tokenizer, Tokenizer::Create(*std::move(assets.tokenizer)));
  }
  return text;
}

absl::Status ModelText::RequireTokenizer() const {
  if (tokenizer) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the model has no tokenizer; add its tokenizer.json, or work with token ids (--tokens)");
}

absl::StatusOr<std::vector<int32_t>> ModelText::Tokenize(std::string_view text) const {
  RETURN_IF_ERROR(RequireTokenizer());
  return tokenizer->Encode(text);
}

absl::StatusOr<Prompt> ModelText::Chat(std::string_view request_json,
                                       const PromptOptions& options) const {
  RETURN_IF_ERROR(RequireTokenizer());
  const ChatOptions settings = {.template_source = options.chat_template,
                                .control_tokens_in_messages = options.control_tokens_in_messages,
                                .thinking = options.thinking,
                                .reasoning_effort = options.reasoning_effort};
  ASSIGN_OR_RETURN(ChatPrompt prompt, RenderChatJson(chat, request_json, settings));
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, EncodeChat(*tokenizer, prompt));
  return Prompt{std::move(prompt.text), std::move(tokens)};
}

}  // namespace lathe
