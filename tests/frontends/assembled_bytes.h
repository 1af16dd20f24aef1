// Puts a tensor together in the most awkward way that the loader may.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "support/assembly.h"

namespace lathe {

// Goes in several passes, and in runs of rows that suit no matrix.
inline std::vector<std::byte> AssembledBytes(const Assembly& assembly) {
  std::vector<std::byte> bytes(assembly.rows * assembly.row_bytes());
  const int64_t passes = assembly.Passes(1000);
  for (int64_t first = 0; first < assembly.rows; first += 151) {
    const int64_t count = std::min<int64_t>(151, assembly.rows - first);
    // As for a streamed expert, the bytes come from a copy of what the assembly says that it needs.
    const std::vector<FileSlice> extents = assembly.Extents(first, count);
    std::vector<std::byte> copy;
    const auto locate = [&](Bytes wanted) {
      const auto holds = [&](const FileSlice& extent) {
        return extent.bytes.begin() <= wanted.begin() && wanted.end() <= extent.bytes.end();
      };
      if (std::ranges::none_of(extents, holds)) std::abort();
      copy = std::vector(wanted.begin(), wanted.end());
      return copy.data();
    };
    for (int64_t pass = 0; pass < passes; ++pass) {
      assembly.Write(pass, passes, first, count, &bytes[first * assembly.row_bytes()], locate);
    }
    assembly.Release(first, count);
  }
  return bytes;
}

}  // namespace lathe
