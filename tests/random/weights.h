// Random tensors for a configuration, in random formats.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "tests/random/dice.h"

namespace lathe {

// Codes are random bits, under scales that keep the activations near 1. Some models also get
// biases, factors, columns out of order or a rotated basis.
absl::StatusOr<Checkpoint> RandomCheckpoint(Dice& dice, const ModelConfig& config);

// A line for each format, with the tensors that have it.
std::string DescribeTensors(const Checkpoint& checkpoint);

}  // namespace lathe
