// From a GGUF file to a smaller one that other engines read.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/quantization/quantization.h"
#include "lathe/compiler.h"

namespace lathe {

// Applies the options' `quantize` and `calibrate`. The output is written whole or not at all, and
// never over the model's own files.
absl::StatusOr<Quantized> QuantizeGguf(std::string_view model, const std::filesystem::path& output,
                                       const LoadOptions& options);

}  // namespace lathe
