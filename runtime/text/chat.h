// Turns a conversation into a prompt with the model's own template, as transformers does.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/assets.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace lathe {

struct ChatOptions {
  bool add_generation_prompt = true;           // Unless the request sets it.
  std::optional<std::string> template_source;  // Used in place of the model's templates.

  // Lets messages spell control tokens, as transformers does. Otherwise only the template can.
  bool control_tokens_in_messages = false;

  // These win over the request. One that the template has no use for is an error.
  std::optional<bool> thinking;
  std::optional<std::string> reasoning_effort;
};

struct ChatPrompt {
  std::string text;
  std::vector<ByteRange> plain;  // The parts of `text` that came from the request, in order.
};

// The template that renders a request with tools, or one without.
absl::StatusOr<std::string_view> ChatTemplateSource(const ChatTemplates& templates, bool has_tools,
                                                    const ChatOptions& options = {});

// `request` is a JSON object: {"messages": [...], "tools": [...], other template variables}.
// Tool-call arguments given as a JSON string, null content and lists of text parts are converted
// to what the template expects.
absl::StatusOr<ChatPrompt> RenderChatJson(const ChatTemplates& templates, std::string_view request,
                                          const ChatOptions& options = {});
absl::StatusOr<ChatPrompt> RenderChat(const ChatTemplates& templates,
                                      const nlohmann::ordered_json& request,
                                      const ChatOptions& options = {});

// Adds no BOS: a template writes its own.
absl::StatusOr<std::vector<int32_t>> EncodeChat(const Tokenizer& tokenizer,
                                                const ChatPrompt& prompt);

}  // namespace lathe
