#include "runtime/text/jinja/error.h"

#include <optional>

namespace lathe::jinja {
namespace {

thread_local std::optional<size_t> bytes_left;

}  // namespace

absl::Status Error::ToStatus() const {
  if (position.line == 0) return Invalid(message);
  return Invalid("line ", position.line, ", column ", position.column, ": ", message);
}

Budget::Budget() { bytes_left = kMaxSteps * kBytesPerStep; }
Budget::~Budget() { bytes_left.reset(); }

void Spend(size_t steps) { SpendBytes(steps * kBytesPerStep); }

void SpendBytes(size_t bytes) {
  if (!bytes_left) return;
  if (bytes > *bytes_left) Fail("the work exceeds the limit of ", kMaxSteps, " steps");
  *bytes_left -= bytes;
}

Nested::Nested(int& depth, int limit) : depth_(depth) {
  CheckDepth(depth + 1, limit);
  ++depth_;
}

void CheckDepth(int depth, int limit) {
  if (depth > limit) Fail("the nesting exceeds the limit of ", limit, " levels");
}

}  // namespace lathe::jinja
