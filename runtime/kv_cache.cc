#include "runtime/kv_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Pages are cut from a slab in order of address, so at most one huge page is committed early.
constexpr int64_t kSlabBytes = 16 << 20;
constexpr int64_t kMaxSlabPages = 256;

constexpr Purpose kPurpose = {"more of the KV cache", "use a shorter text or fewer sequences"};

bool Follows(CacheRegion::Place place, CacheRegion::Place start, int64_t bytes) {
  return place.device == start.device && place.offset == start.offset + bytes;
}

}  // namespace

KvCache::KvCache(const Program& program, DeviceSet& devices, int64_t context)
    : devices_(devices), slab_pages_(std::min(kMaxSlabPages, CeilDiv(context, kPagePositions))) {
  for (int64_t device = 0; device < devices.size(); ++device) {
    const int64_t bytes = RoundUp(program.page_bytes[device], kGpuAlignment);
    page_bytes_.push_back(bytes);
    if (bytes == 0) continue;
    const int64_t most = std::max<int64_t>(1, Buffer::Largest(devices[device]) / bytes);
    slab_pages_ = std::min({slab_pages_, std::max<int64_t>(1, kSlabBytes / bytes), most});
  }
  for (const CacheRegion& region : program.caches) {
    if (Follows(region.decode, region.prefill, 0)) continue;
    CacheRegion* last = handed_over_.empty() ? nullptr : &handed_over_.back();
    if (last && Follows(region.prefill, last->prefill, last->bytes) &&
        Follows(region.decode, last->decode, last->bytes)) {
      last->bytes += region.bytes;
    } else {
      handed_over_.push_back(region);
    }
  }
}

absl::Status KvCache::Reserve(CachedSequence& sequence, int64_t count) {
  if (count == 0) return absl::OkStatus();
  const int64_t end = CeilDiv(sequence.length + count, kPagePositions);
  for (int64_t i = sequence.length / kPagePositions; i < end; ++i) {
    if (i == std::ssize(sequence.pages)) {
      ASSIGN_OR_RETURN(Page* const page, NewPage(nullptr));
      sequence.pages.push_back(page);
    } else if (sequence.pages[i]->owners > 1) {
      ASSIGN_OR_RETURN(Page* const copy, NewPage(sequence.pages[i]));
      Release(std::exchange(sequence.pages[i], copy));
    }
  }
  return absl::OkStatus();
}

absl::Status KvCache::HandOver(const Chunk& chunk, bool decode) {
  if (handed_over_.empty()) return absl::OkStatus();
  using enum Page::Stale;
  for (const Chunk::Part& part : chunk.parts) {
    for (int64_t i = 0; i < CeilDiv(part.end, kPagePositions); ++i) {
      Page& page = *part.sequence->pages[i];
      if (page.stale == (decode ? kDecode : kPrefill)) {
        const auto in_page = [&page](CacheRegion::Place place) {
          return DeviceSet::Place{place.device, page.addresses[place.device] + place.offset};
        };
        for (const CacheRegion& region : handed_over_) {
          RETURN_IF_ERROR(devices_.Copy(in_page(decode ? region.decode : region.prefill),
                                        in_page(decode ? region.prefill : region.decode),
                                        region.bytes));
        }
        page.stale = kNeither;
      }
      // This holds even if the chunk then fails, since it writes only past the sequence's length.
      if (i >= part.begin / kPagePositions) page.stale = decode ? kPrefill : kDecode;
    }
  }
  return absl::OkStatus();
}

CachedSequence KvCache::Fork(const CachedSequence& sequence) {
  for (Page* page : sequence.pages) ++page->owners;
  return sequence;
}

void KvCache::Truncate(CachedSequence& sequence, int64_t length) {
  sequence.length = std::clamp<int64_t>(length, 0, sequence.length);
  while (std::ssize(sequence.pages) > CeilDiv(sequence.length, kPagePositions)) {
    Release(sequence.pages.back());
    sequence.pages.pop_back();
  }
}

absl::Status KvCache::Grow() {
  std::vector<Buffer> slabs(devices_.size());
  for (int64_t device = 0; device < devices_.size(); ++device) {
    if (page_bytes_[device] == 0) continue;
    // A GPU's kernels stay within their pages, and its driver would round any slack up to 2 MiB.
    ASSIGN_OR_RETURN(slabs[device],
                     Buffer::Allocate(devices_[device], slab_pages_ * page_bytes_[device], kPurpose,
                                      device == 0 ? kSlackBytes : 0));
  }
  for (int64_t i = slab_pages_ - 1; i >= 0; --i) {
    free_.push_back(&pages_.emplace_back());
    for (int64_t device = 0; device < devices_.size(); ++device) {
      free_.back()->addresses[device] = slabs[device].address() + i * page_bytes_[device];
    }
  }
  std::ranges::move(slabs, std::back_inserter(slabs_));
  return absl::OkStatus();
}

absl::StatusOr<Page*> KvCache::NewPage(const Page* original) {
  if (free_.empty()) RETURN_IF_ERROR(Grow());
  Page* page = free_.back();
  const bool zero = std::exchange(page->zero, false);
  for (int64_t device = 0; device < devices_.size(); ++device) {
    const DeviceAddress address = page->addresses[device];
    const int64_t bytes = page_bytes_[device];
    if (bytes == 0 || (zero && !original)) continue;
    RETURN_IF_ERROR(original ? devices_[device].Copy(address, original->addresses[device], bytes)
                             : Zero(devices_[device], address, bytes));
  }
  free_.pop_back();
  page->owners = 1;
  page->stale = original ? original->stale : Page::Stale::kNeither;
  return page;
}

void KvCache::Release(Page* page) {
  if (--page->owners == 0) free_.push_back(page);
}

}  // namespace lathe
