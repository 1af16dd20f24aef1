// The formats of pre-quantized safetensors, as families whose names hold their parameters.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "ir/formats/format.h"

namespace lathe {

// Larger groups repeat their scale in each block.
inline constexpr int kLargestPrequantizedBlock = 128;

// By names such as "mlx3_g64_bf16": the codes, the weights in a block, and the type of its scale.
// The codes are mlxN, gptqN, gptqNv2, awq4 or fp8. Each plane comes from a tensor of its own, in
// the order of codes, scale, and bias or zero.
const std::map<std::string, Format, std::less<>>& PrequantizedFormats();

}  // namespace lathe
