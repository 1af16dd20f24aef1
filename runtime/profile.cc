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

Profile::Clock::time_point Profile::Skip(std::string_view name) {
  const Clock::time_point begin = mark_;
  outside[name] += std::chrono::duration<double>(Start() - begin).count();
  return mark_;
}

double Profile::Lap(Span span) {
  const Clock::time_point begin = mark_;
  const Clock::time_point end = span.kind == Span::Kind::kStage ? Start() : Skip(span.name);
  Enclose(begin, span);
  return std::chrono::duration<double>(end - begin).count();
}

void Profile::Enclose(Clock::time_point begin, Span span) {
  span.begin = begin;
  span.end = mark_;
  if (spans.size() < kMostSpans || begin < spans.back().end) {
    spans.push_back(span);
  } else {
    ++dropped_spans;
  }
}

}  // namespace lathe
