// Spends a number of bytes on the tensors where they save the most damage.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe::quantize {

// One way to store a tensor. Damage is in any unit that adds up over tensors.
struct Candidate {
  int64_t bytes = 0;
  double damage = 0;
};

// The index of a candidate for each tensor, with at most `budget` bytes in all and close to the
// least damage. Fails if the smallest candidates do not fit, and says how many bytes they need.
absl::StatusOr<std::vector<int>> SpendBudget(std::span<const std::vector<Candidate>> tensors,
                                             int64_t budget);

}  // namespace lathe::quantize
