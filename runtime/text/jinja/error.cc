#include "runtime/text/jinja/error.h"

#include <algorithm>
#include <utility>

#include "runtime/text/jinja/unicode.h"

namespace lathe::jinja {
namespace {

thread_local Budget* innermost = nullptr;

}  // namespace

absl::Status Error::ToStatus() const {
  // A template chooses much of the message.
  constexpr size_t kLongest = 2000;
  const std::string_view start = std::string_view(message).substr(0, kLongest);
  const size_t size = ValidUtf8Prefix(start);
  absl::Status status = Invalid(start.substr(0, size), size < message.size() ? "..." : "");
  if (position.line == 0) return status;
  return WithContext(status, "line ", position.line, ", column ", position.column);
}

Budget::Budget(size_t steps)
    : outer_(std::exchange(innermost, this)),
      bytes_(std::min(steps * kBytesPerStep, outer_ ? outer_->bytes_left_ : SIZE_MAX)),
      bytes_left_(bytes_) {}

Budget::~Budget() {
  innermost = outer_;
  if (outer_) outer_->bytes_left_ -= bytes_ - bytes_left_;
}

void Spend(size_t steps) { SpendBytes(steps * kBytesPerStep); }

void SpendBytes(size_t bytes) {
  if (!innermost) return;
  if (bytes >= innermost->bytes_left_) {
    for (Budget* budget = innermost; budget; budget = budget->outer_) {
      budget->bytes_ = budget->bytes_left_ = 0;
    }
    Fail("the work exceeds the limit of ", kMaxSteps, " steps");
  }
  innermost->bytes_left_ -= bytes;
}

Nested::Nested(int& depth, int limit) : depth_(depth) {
  CheckDepth(depth + 1, limit);
  ++depth_;
}

void CheckDepth(int depth, int limit) {
  if (depth > limit) Fail("the nesting exceeds the limit of ", limit, " levels");
}

void CheckItems(size_t count) {
  if (count > kMaxItems) Fail("a list exceeds the limit of ", kMaxItems, " items");
}

}  // namespace lathe::jinja
