// The text and token ids that commands read, and the options that name them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/model.h"
#include "tools/cli/command.h"

namespace lathe::cli {

// A text from PROMPT, -p, -f or stdin. The last two go through DecodeText.
class TextInput {
 public:
  void Declare(Options& options);
  // Fails if there is nothing to read but a terminal.
  absl::Status Check() const;
  absl::StatusOr<std::string> Read() const;
  // For messages.
  std::string name() const;

 private:
  std::optional<std::string> text_;
  std::string file_ = "-";
};

// --tokens 1,2,3 or --tokens @FILE.
class TokenInput {
 public:
  Option Declare();
  bool given() const { return !tokens_.empty() || !file_.empty(); }
  const std::string& file() const { return file_; }
  absl::StatusOr<std::vector<int32_t>> Read() const;

 private:
  std::vector<int32_t> tokens_;
  std::string file_;
};

// --chat-template, and the options that a template takes.
class TemplateInput {
 public:
  void Declare(Options& options);
  absl::StatusOr<PromptOptions> Read() const;

 private:
  absl::Status SetVariables(std::string_view text);

  std::string file_;
  std::string thinking_ = "auto";
  PromptOptions options_;
};

}  // namespace lathe::cli
