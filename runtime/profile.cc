#include "runtime/profile.h"

#include <algorithm>

#include "runtime/chunk.h"

namespace lathe {

void KernelProfile::Count(const Cost& cost, int64_t rows, const Chunk& chunk) {
  // The first position that a row sees.
  const auto first = [&](int64_t position) {
    return cost.window > 0 ? std::max<int64_t>(0, position + 1 - cost.window) : 0;
  };
  ++launches;
  bytes += cost.weight_bytes + 1.0 * cost.row_bytes * rows;
  operations += 1.0 * cost.row_operations * rows;
  for (const Chunk::Part& part : chunk.parts) {
    if (part.end <= cost.idle_positions) continue;
    bytes +=
        cost.state_bytes + 1.0 * cost.page_bytes * (part.end - first(part.begin)) / kPagePositions;
  }
  for (const int64_t position : chunk.positions) {
    if (position < cost.idle_positions) continue;
    operations += 1.0 * cost.position_operations * (position + 1 - first(position));
  }
}

}  // namespace lathe
