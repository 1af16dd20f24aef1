// Turns an inquiry into the scheduler's jobs.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "api/loading/model_text.h"
#include "runtime/grammar/vocabulary.h"
#include "tools/server/apis.h"
#include "tools/server/apis/chat_dialect.h"
#include "tools/server/apis/inquiry.h"

namespace lathe::server {

// What an inquiry's choices have in common.
struct ReplyPlan {
  std::vector<std::vector<int32_t>> prompts;
  ReplyMarkup markup;
};

// Any thread may call it.
class ServedModel {
 public:
  ServedModel(const ModelText& text, ApiOptions options);

  const ApiOptions& options() const { return options_; }

  // A prompt of more than `context` tokens is kOutOfRange.
  absl::StatusOr<ReplyPlan> Plan(const Inquiry& inquiry, int64_t context) const;
  // The choices are numbered through all the prompts.
  absl::StatusOr<Job> JobFor(const Inquiry& inquiry, const ReplyPlan& plan, int64_t choice) const;

  bool Ends(int32_t token, const GenerateOptions& options) const;
  // They may be a part of a character. A control token gives its spelling.
  std::string BytesOf(int32_t token) const;

 private:
  // Tokenizing takes tens of times a text's size, so one that cannot fit is refused before that.
  absl::Status CheckSize(std::string_view text, int64_t context) const;
  // Needs a tokenizer. Built on first use, as many servers never see a grammar or a logprob.
  const std::shared_ptr<const grammar::Vocabulary>& vocabulary() const;
  absl::StatusOr<std::unique_ptr<TokenFilter>> MatcherFor(const ReplyMarkup& markup,
                                                          const GenerateOptions& options) const;

  const ModelText& text_;
  const ApiOptions options_;
  const int64_t longest_token_;  // In bytes.
  const ChatDialect without_tools_;
  const ChatDialect with_tools_;
  mutable std::once_flag vocabulary_once_;
  mutable std::shared_ptr<const grammar::Vocabulary> vocabulary_;
};

}  // namespace lathe::server
