// Routed experts for the toy. Its kernels fail the test if a row misses one of its experts.
#pragma once

#include <cstdint>

#include "tests/runtime/fixtures.h"

namespace lathe {

inline constexpr int64_t kToyExpertLayers = 2;
inline constexpr int64_t kToyExperts = 8;
inline constexpr int64_t kToyExpertsUsed = 2;

// Puts two layers of experts before the head of a PlacedToyProgram, on the device of its first
// launch. The first also guesses the second's choice, and gets just its first rank right.
void AddToyExperts(Program& program, WeightSources& weights, const ScratchFolder& folder);

// What the kernels have done.
struct ToyExpertCounts {
  int64_t products = 0;  // Of one row and one expert.
  int64_t guessed_rows = 0;
};
extern ToyExpertCounts toy_expert_counts;

// Makes the experts' kernel on a GPU, though not its twin, write to the slots of absent ones.
extern bool toy_experts_overwrite;

}  // namespace lathe
