// Renders what clients send with a template that may expect something narrower.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "runtime/markup/markup.h"
#include "runtime/text/chat.h"
#include "tools/server/apis/inquiry.h"

namespace lathe::server {

// The template for conversations with tools, or the one for those without.
class ChatDialect {
 public:
  // The templates must outlive it.
  ChatDialect(const ChatTemplates& templates, const PromptOptions& defaults, bool has_tools);

  const MarkupFormat& markup() const { return markup_; }
  absl::StatusOr<ChatPrompt> Render(const Inquiry& inquiry) const;

 private:
  // Whether the template writes a message of each of these roles, and in this order.
  bool Keeps(std::initializer_list<const char*> roles, bool has_tools) const;
  std::vector<Message> Fit(const std::vector<Message>& messages) const;

  const ChatTemplates& templates_;
  const PromptOptions defaults_;
  ChatOptions options_;
  absl::Status status_;
  MarkupFormat markup_;
  bool takes_system_ = false;
  bool takes_late_system_ = false;
  bool takes_repeated_user_ = false;
};

}  // namespace lathe::server
