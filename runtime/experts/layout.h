// How one expert's matrices lie together, in a slot and in an artifact alike.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/memory.h"
#include "runtime/program.h"
#include "support/arithmetic.h"
#include "support/files.h"

namespace lathe {

struct ExpertLayout {
  ExpertLayout(const Program& program, const ExpertLayer& layer) {
    for (const int64_t weight : layer.weights) {
      offsets.push_back(RoundUp(bytes, kGpuAlignment));
      bytes = offsets.back() + program.weights[weight].bytes / layer.experts;
    }
    bytes = RoundUp(bytes, MappedFile::kBlockBytes);
  }

  std::vector<int64_t> offsets;  // For each of ExpertLayer::weights.
  int64_t bytes = 0;             // Whole blocks, so that one direct read fills a slot.
};

}  // namespace lathe
