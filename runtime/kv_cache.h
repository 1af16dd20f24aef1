// The keys and values of every sequence, in pages that sequences share until one writes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/chunk.h"
#include "runtime/device_set.h"
#include "runtime/memory.h"
#include "runtime/phase.h"

namespace lathe {

// kPagePositions positions, with a part on each device that holds caches.
struct Page {
  std::array<DeviceAddress, kMaxDevices> addresses{};
  int64_t owners = 0;  // How many sequences hold it.
  bool zero = true;
  // Of the regions that have a place for each phase, which place lacks what the other was given.
  enum class Stale : uint8_t { kNeither, kPrefill, kDecode } stale = Stale::kNeither;
};

struct CachedSequence {
  int64_t length = 0;
  std::vector<Page*> pages;
};

class KvCache {
 public:
  // No more than `context` positions are allocated at once.
  KvCache(const Program& program, DeviceSet& devices, int64_t context);

  // Gives the sequence pages of its own for its next `count` positions. A new page is zero.
  // The length stays, so truncating to it undoes this.
  absl::Status Reserve(CachedSequence& sequence, int64_t count);

  // Brings what the chunk will read up to date in its phase's places, and notes what it will write.
  absl::Status HandOver(const Chunk& chunk, bool decode);

  CachedSequence Fork(const CachedSequence& sequence);
  void Truncate(CachedSequence& sequence, int64_t length);

 private:
  absl::Status Grow();
  // A copy of `original`, or else zeros.
  absl::StatusOr<Page*> NewPage(const Page* original);
  void Release(Page* page);

  DeviceSet& devices_;
  std::vector<int64_t> page_bytes_;  // Per device.
  int64_t slab_pages_;
  std::vector<CacheRegion> handed_over_;  // Neighbours are joined.
  std::vector<Buffer> slabs_;
  std::deque<Page> pages_;
  std::vector<Page*> free_;  // The last is used first.
};

}  // namespace lathe
