// One budget for all of an engine's memory, so that it refuses work before the system kills it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/devices/os.h"

namespace lathe {

// Kernels may count on this alignment of a buffer, and on as many readable bytes after its end.
inline constexpr int64_t kAlignment = 64;
inline constexpr int64_t kSlackBytes = 4096;

// What memory is for, in the words of the error when there is too little.
struct Purpose {
  std::string_view name;
  std::string_view remedy;
};

// The machine's memory or the container's limit, whichever is less.
int64_t MemoryLimit();

class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  absl::StatusOr<Mapping> Allocate(int64_t bytes, const Purpose& purpose);
  void Refund(int64_t bytes) { used_ -= bytes; }

 private:
  int64_t limit_;
  int64_t used_ = 0;
};

// A buffer that grows to the largest size that was ever needed.
class Arena {
 public:
  explicit Arena(Purpose purpose) : purpose_(purpose) {}

  // Growing loses the content.
  absl::Status Reserve(int64_t bytes, MemoryBudget& budget);
  std::byte* data() const { return memory_.data(); }

 private:
  Purpose purpose_;
  Mapping memory_;
  int64_t bytes_ = 0;
};

}  // namespace lathe
