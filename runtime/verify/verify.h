// Runs a model's tuned and plain programs side by side. See docs/debugging.md.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine.h"

namespace lathe {

// One value of one tuned launch, beside the plain program's.
struct Comparison {
  struct Site {
    std::string kernel;
    std::string label;
    std::vector<std::string> tensors;
  };

  std::string phase;
  int64_t launch = 0;  // In the phase, from 0.
  int64_t device = 0;
  Site tuned;
  // The plain op that gives the value, or if that is not finite, the first one whose result is not.
  std::optional<Site> plain;
  int64_t position = 0;
  int64_t column = 0;
  double found = 0;
  double expected = 0;
  double error = 0;  // Infinite if either is not finite.
  double bound = 0;

  bool agrees() const { return error <= bound; }
};

struct Verification {
  int64_t compared = 0;   // Results of launches.
  int64_t unmatched = 0;  // Those with no counterpart, which are judged by what is made from them.
  // In the first launch that disagrees, the worst value. If none does, that nearest to its bound.
  Comparison worst;
  // The first of the launches with no counterpart that run just before one that disagrees.
  std::optional<Comparison::Site> suspect;
};

// The last few tokens run as generated ones. `plain` is on the CPU, and both engines have the same
// context, the same kind of cache, and a chunk that was asked for.
absl::StatusOr<Verification> Verify(Engine& tuned, Engine& plain, std::span<const int32_t> tokens);

}  // namespace lathe
