// Pages of one size, which count their owners.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device_set.h"
#include "runtime/memory.h"
#include "runtime/phase.h"

namespace lathe {

// kPagePositions positions, or one state. It has a part on each device that holds such caches.
struct Page {
  DeviceSet::Place At(CacheRegion::Place place) const {
    return {place.device, addresses[place.device] + place.offset};
  }

  std::array<DeviceAddress, kMaxDevices> addresses{};
  int64_t owners = 0;
  bool zero = true;
  // Of the regions that have a place for each phase, which place lacks what the other was given.
  enum class Stale : uint8_t { kNeither, kPrefill, kDecode } stale = Stale::kNeither;
};

// Adds an owner, unless the page is null.
inline Page* Share(Page* page) {
  if (page) ++page->owners;
  return page;
}

class PagePool {
 public:
  // Pages are cut from a slab in order of address, so at most one huge page is committed early.
  static constexpr int64_t kSlabBytes = 16 << 20;

  // No more than `most` pages are allocated at once.
  PagePool(const Program& program, Pool pool, DeviceSet& devices, int64_t most);

  bool used() const { return used_; }
  // Of one page, and of those that have an owner, on all devices together.
  int64_t page_bytes() const;
  int64_t owned_bytes() const;

  // It may hold anything, and only kernels may write it.
  absl::StatusOr<Page*> Take();
  // Makes the page fit to write: null becomes zeros, and a shared one is replaced by a copy.
  absl::Status Own(Page*& page);
  // Leaves it null, which it may be already.
  void Release(Page*& page);

  // Releases a page that kernels have yet to use. Until Settle, the host leaves its content alone.
  // Take gives it out again, unless some layer uses the pool on both sides of a wave.
  void Retire(Page*& page);
  bool reuses_retired() const { return lockstep_ && !retired_.empty(); }
  void Settle();
  // Between steps: gives the slabs in which no page has an owner back to the devices.
  void Trim();

  // Brings the phase's places up to date, and notes whether it is about to write them.
  absl::Status HandOver(Page& page, bool decode, bool writes);

 private:
  struct Slab {
    std::vector<Buffer> parts;  // Per device.
    std::vector<Page> pages;
  };

  absl::Status Grow();
  absl::StatusOr<Page*> TakeFrom(std::vector<Page*>& list);
  static void ReleaseTo(std::vector<Page*>& list, Page*& page);

  DeviceSet& devices_;
  std::vector<int64_t> page_bytes_;  // Per device.
  bool used_ = false;
  bool lockstep_;
  int64_t slab_pages_;
  std::vector<CacheRegion> handed_over_;  // Neighbours are joined.
  std::vector<Slab> slabs_;
  std::vector<Page*> free_;  // The last is used first.
  std::vector<Page*> retired_;
};

}  // namespace lathe
