// How much of each pool of cache memory a program takes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/program.h"
#include "support/arithmetic.h"

namespace lathe {

inline constexpr std::array kPools = {Pool::kPages, Pool::kRing, Pool::kState};

// A page holds all of the device's caches of its pool.
inline int64_t PageBytes(const Program& program, Pool pool, int64_t device) {
  int64_t end = 0;
  for (const CacheRegion& region : program.caches) {
    for (const CacheRegion::Place& place : {region.prefill, region.decode}) {
      if (region.pool != pool || place.device != device) continue;
      end = std::max(end, place.offset + region.bytes);
    }
  }
  return end;
}

// One ring serves every window.
inline int64_t RingWindow(const Program& program) {
  int64_t window = 0;
  for (const CacheRegion& region : program.caches) window = std::max(window, region.window);
  return window;
}

// Whether a sequence loses, as it grows, what it would need to go back.
inline bool Forgets(const Program& program) {
  return std::ranges::any_of(program.caches, [](auto& c) { return c.pool != Pool::kPages; });
}

// The most pages that so many neighbouring positions of a context lie in.
constexpr int64_t TouchedPages(int64_t positions, int64_t context) {
  return CeilDiv(std::min(positions + kPagePositions - 1, context), kPagePositions);
}

// The most pages that a sequence without snapshots holds. Beside what a chunk reads and writes,
// that is the window and the state from before the step, in case it fails.
constexpr int64_t MostPages(Pool pool, int64_t window, int64_t context, int64_t chunk) {
  if (pool == Pool::kState) return std::min<int64_t>(context, 3);
  const int64_t all = CeilDiv(context, kPagePositions);
  if (pool == Pool::kPages) return all;
  const int64_t reach = window + std::min(chunk, context);
  return std::min(all, TouchedPages(window, context) + TouchedPages(reach, context));
}

}  // namespace lathe
