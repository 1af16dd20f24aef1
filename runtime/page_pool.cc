#include "runtime/page_pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/pools.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr int64_t kMaxSlabPages = 256;

constexpr Purpose kPurpose = {"more of the KV cache", "use a shorter text or fewer sequences"};

bool Follows(CacheRegion::Place place, CacheRegion::Place start, int64_t bytes) {
  return place.device == start.device && place.offset == start.offset + bytes;
}

}  // namespace

PagePool::PagePool(const Program& program, Pool pool, DeviceSet& devices, int64_t most)
    : devices_(devices),
      lockstep_(!CrossesWaves(program, pool)),
      slab_pages_(std::min(kMaxSlabPages, most)) {
  for (int64_t device = 0; device < devices.size(); ++device) {
    const int64_t bytes = RoundUp(PageBytes(program, pool, device), kGpuAlignment);
    page_bytes_.push_back(bytes);
    if (bytes == 0) continue;
    used_ = true;
    const int64_t room = std::min(kSlabBytes, Buffer::Largest(devices[device]));
    slab_pages_ = std::min(slab_pages_, std::max<int64_t>(1, room / bytes));
  }
  for (const CacheRegion& region : program.caches) {
    if (region.pool != pool || Follows(region.decode, region.prefill, 0)) continue;
    CacheRegion* last = handed_over_.empty() ? nullptr : &handed_over_.back();
    if (last && Follows(region.prefill, last->prefill, last->bytes) &&
        Follows(region.decode, last->decode, last->bytes)) {
      last->bytes += region.bytes;
    } else {
      handed_over_.push_back(region);
    }
  }
}

int64_t PagePool::page_bytes() const { return std::reduce(page_bytes_.begin(), page_bytes_.end()); }

int64_t PagePool::owned_bytes() const {
  return (std::ssize(slabs_) * slab_pages_ - std::ssize(free_)) * page_bytes();
}

absl::Status PagePool::Grow() {
  Slab slab = {std::vector<Buffer>(devices_.size()), std::vector<Page>(slab_pages_)};
  for (int64_t device = 0; device < devices_.size(); ++device) {
    if (page_bytes_[device] == 0) continue;
    // A GPU's kernels stay within their pages, and its driver would round any slack up to 2 MiB.
    ASSIGN_OR_RETURN(slab.parts[device],
                     Buffer::Allocate(devices_[device], slab_pages_ * page_bytes_[device], kPurpose,
                                      device == 0 ? kSlackBytes : 0));
  }
  free_.reserve((slabs_.size() + 1) * slab_pages_);  // So that releasing never allocates.
  retired_.reserve(free_.capacity());
  for (int64_t i = slab_pages_ - 1; i >= 0; --i) {
    free_.push_back(&slab.pages[i]);
    for (int64_t device = 0; device < devices_.size(); ++device) {
      free_.back()->addresses[device] = slab.parts[device].address() + i * page_bytes_[device];
    }
  }
  slabs_.push_back(std::move(slab));
  return absl::OkStatus();
}

void PagePool::Trim() {
  const auto unowned = [](const Page& page) { return page.owners == 0; };
  std::erase_if(slabs_, [&](const Slab& slab) { return std::ranges::all_of(slab.pages, unowned); });
  // The oldest slabs fill first, so that the newest may empty.
  free_.clear();
  for (Slab& slab : slabs_) {
    for (Page& page : slab.pages) {
      if (unowned(page)) free_.push_back(&page);
    }
  }
  std::ranges::reverse(free_);
}

absl::StatusOr<Page*> PagePool::Take() { return TakeFrom(reuses_retired() ? retired_ : free_); }

absl::StatusOr<Page*> PagePool::TakeFrom(std::vector<Page*>& list) {
  if (list.empty()) RETURN_IF_ERROR(Grow());
  Page* page = list.back();
  list.pop_back();
  page->owners = 1;
  page->stale = Page::Stale::kNeither;
  return page;
}

absl::Status PagePool::Own(Page*& page) {
  if (page && page->owners == 1) return absl::OkStatus();
  ASSIGN_OR_RETURN(Page * other, TakeFrom(free_));
  const absl::Cleanup release = [&] { Release(other); };
  for (int64_t device = 0; device < devices_.size(); ++device) {
    const DeviceAddress address = other->addresses[device];
    const int64_t bytes = page_bytes_[device];
    if (bytes == 0 || (other->zero && !page)) continue;
    RETURN_IF_ERROR(page ? devices_[device].Copy(address, page->addresses[device], bytes)
                         : Zero(devices_[device], address, bytes));
  }
  if (page) other->stale = page->stale;
  std::swap(page, other);
  return absl::OkStatus();
}

void PagePool::Release(Page*& page) { ReleaseTo(free_, page); }
void PagePool::Retire(Page*& page) { ReleaseTo(retired_, page); }

void PagePool::Settle() {
  free_.insert(free_.end(), retired_.begin(), retired_.end());
  retired_.clear();
}

void PagePool::ReleaseTo(std::vector<Page*>& list, Page*& page) {
  if (page && --page->owners == 0) {
    page->zero = false;
    list.push_back(page);
  }
  page = nullptr;
}

absl::Status PagePool::HandOver(Page& page, bool decode, bool writes) {
  using enum Page::Stale;
  if (page.stale == (decode ? kDecode : kPrefill)) {
    for (const CacheRegion& region : handed_over_) {
      RETURN_IF_ERROR(devices_.Copy(page.At(decode ? region.decode : region.prefill),
                                    page.At(decode ? region.prefill : region.decode),
                                    region.bytes));
    }
    page.stale = kNeither;
  }
  // This holds even if the chunk then fails, since it writes only past the sequence's length.
  if (writes) page.stale = decode ? kPrefill : kDecode;
  return absl::OkStatus();
}

}  // namespace lathe
