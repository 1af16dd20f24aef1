// Planted faults, which show that the checks can fail. Each prints a line for each fault, and one
// that goes unnoticed is an error.
#pragma once

#include "absl/status/status.h"
#include "tests/random/trial.h"

namespace lathe {

// In each matrix in turn, the tuned program alone has one wrong lane, and then one wrong tile.
absl::Status PlantWrongProducts(const Trial& trial, std::span<const int32_t> tokens);

// Each kind of buffer in turn is too short. An emulated GPU is lost afterwards.
absl::Status PlantOverruns(const Trial& trial);

}  // namespace lathe
