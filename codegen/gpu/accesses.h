#pragma once

#include <algorithm>
#include <bit>

#include "llvm/ADT/STLFunctionalExtras.h"

namespace lathe::gpu {

// Cuts a run of words into the widest accesses that simt has: four words, two or one.
inline void ForAccesses(int words, llvm::function_ref<void(int first, int count)> access) {
  for (int first = 0, count = 0; first < words; first += count) {
    count = static_cast<int>(std::bit_floor<unsigned>(std::min(words - first, 4)));
    access(first, count);
  }
}

}  // namespace lathe::gpu
