// Lets the caller of long work, such as a download or a compilation, give it up from outside.
#pragma once

#include <atomic>

#include "absl/status/status.h"

namespace lathe {

// While it lives, CheckCancelled on this thread follows `flag`, which any thread may raise.
class CancellationScope {
 public:
  explicit CancellationScope(const std::atomic<bool>& flag);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  const std::atomic<bool>* outer_;
};

inline absl::Status Cancelled() { return absl::CancelledError("the call was cancelled"); }

// That, once the flag is raised. Long work asks between its parts.
absl::Status CheckCancelled();

}  // namespace lathe
