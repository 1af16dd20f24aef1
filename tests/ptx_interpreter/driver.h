// The library's exports: exactly what lathe's driver declares.
#pragma once

#include "runtime/devices/cuda/api.h"

namespace lathe::cuda {

#define LATHE_EXPORT(symbol, ...) \
  extern "C" [[gnu::visibility("default")]] Result symbol(__VA_ARGS__);
LATHE_CUDA_FUNCTIONS(LATHE_EXPORT)
#undef LATHE_EXPORT

}  // namespace lathe::cuda
