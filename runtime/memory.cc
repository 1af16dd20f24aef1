#include "runtime/memory.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

int64_t MemoryLimit() {
  const int64_t machine = MachineMemoryBytes();
  return std::min(machine, ReadContainerLimits().memory_bytes.value_or(machine));
}

absl::StatusOr<Mapping> MemoryBudget::Allocate(int64_t bytes, const Purpose& purpose) {
  constexpr int64_t kMiB = 1 << 20;
  const auto refuse = [&](const auto&... cause) {
    return absl::ResourceExhaustedError(Cat("out of memory: cannot get ", CeilDiv(bytes, kMiB),
                                            " MiB for ", purpose.name, " (", cause..., "); ",
                                            purpose.remedy));
  };
  if (bytes > limit_ - used_) {
    return refuse("the limit is ", limit_ / kMiB, " MiB, and ", used_ / kMiB, " MiB are in use");
  }
  absl::StatusOr<Mapping> memory = Mapping::ForData(bytes + kSlackBytes);
  if (!memory.ok()) return refuse(memory.status().message());
  used_ += bytes;
  return memory;
}

absl::Status Arena::Reserve(int64_t bytes, MemoryBudget& budget) {
  if (bytes <= bytes_) return absl::OkStatus();
  const int64_t grown = std::max(bytes, bytes_ + bytes_ / 4);
  memory_ = {};
  budget.Refund(std::exchange(bytes_, 0));
  ASSIGN_OR_RETURN(memory_, budget.Allocate(grown, purpose_));
  bytes_ = grown;
  return absl::OkStatus();
}

}  // namespace lathe
