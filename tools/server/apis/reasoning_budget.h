// Closes a model's reasoning for it, once that has taken so many tokens.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "lathe/model.h"
#include "runtime/markup/markup.h"
#include "support/status.h"

namespace lathe::server {

class ReasoningBudget final : public TokenFilter {
 public:
  // `closing` spells the markup's reasoning_end. `inner` may be null.
  ReasoningBudget(int64_t tokens, std::vector<int32_t> closing, const ReplyMarkup& markup,
                  StreamDecoder decoder, std::unique_ptr<TokenFilter> inner)
      : left_(tokens),
        closing_(std::move(closing)),
        parser_(markup),
        decoder_(std::move(decoder)),
        inner_(std::move(inner)) {}

  absl::Status Apply(std::span<float> logits) override {
    if (inner_) RETURN_IF_ERROR(inner_->Apply(logits));
    if (left_ > 0 || !parser_.in_reasoning() || closed_ == closing_.size()) return absl::OkStatus();
    // A grammar forbids the marker until the character in progress is whole.
    const size_t next = closing_[closed_];
    if (next >= logits.size() || logits[next] == kForbidden) return absl::OkStatus();
    std::ranges::fill(logits, kForbidden);
    logits[next] = 0;
    return absl::OkStatus();
  }

  absl::Status Accept(int32_t token) override {
    left_ -= parser_.in_reasoning();
    closed_ = closed_ < closing_.size() && token == closing_[closed_] ? closed_ + 1 : 0;
    parser_.Push(decoder_.Push(token));
    return inner_ ? inner_->Accept(token) : absl::OkStatus();
  }

 private:
  static constexpr float kForbidden = -std::numeric_limits<float>::infinity();

  int64_t left_;
  std::vector<int32_t> closing_;
  size_t closed_ = 0;  // How many of those the reply ends with.
  ReplyParser parser_;
  StreamDecoder decoder_;
  std::unique_ptr<TokenFilter> inner_;
};

}  // namespace lathe::server
