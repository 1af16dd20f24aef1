// Reads a GPU's machine code, which only NVIDIA's nvdisasm can.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe::cuda {

// It looks for the program on PATH, and then in CUDA_HOME or else /usr/local/cuda.
absl::StatusOr<std::string> Disassemble(std::string_view cubin);

}  // namespace lathe::cuda
