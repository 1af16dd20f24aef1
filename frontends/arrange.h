// Gives tensors the shapes that config.h promises, by describing moves that the loader then makes.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "frontends/architectures.h"
#include "frontends/checkpoint.h"

namespace lathe {

// The tensor's own assembly, or one that takes its rows as they lie.
Assembly AsRows(const StoredTensor& tensor);

// Swaps the last two sides of a tensor of floats that lies in one piece.
absl::Status Transpose(StoredTensor& tensor);

// Matrices of one shape and format, one below the other. There must be one, and it is not empty.
absl::StatusOr<StoredTensor> Stacked(std::span<const StoredTensor> matrices);

// Stacks experts, which go by names such as blk.0.ffn_up.7.weight, splits fused projections, and
// drops what a layer does not use. A tensor that is simply missing is left for the graph to name.
absl::Status Arrange(const Architecture& architecture, Checkpoint& checkpoint);

// Wherever a layer has the weight of one of these modules, which are listed between spaces.
absl::Status RequireBiases(std::string_view modules, const Checkpoint& checkpoint);

}  // namespace lathe
