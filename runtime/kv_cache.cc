#include "runtime/kv_cache.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/program.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Pages are cut from a slab in order of address, so at most one huge page is committed early.
constexpr int64_t kSlabBytes = 16 << 20;
constexpr int64_t kMaxSlabPages = 256;

constexpr Purpose kPurpose = {"more of the KV cache", "use a shorter text or fewer sequences"};

}  // namespace

KvCache::KvCache(int64_t page_bytes, MemoryBudget& budget)
    : page_bytes_(std::max(kAlignment, RoundUp(page_bytes, kAlignment))), budget_(budget) {}

absl::Status KvCache::Reserve(CachedSequence& sequence, int64_t count) {
  if (count == 0) return absl::OkStatus();
  const int64_t end = CeilDiv(sequence.length + count, kPagePositions);
  for (int64_t i = sequence.length / kPagePositions; i < end; ++i) {
    if (i == std::ssize(sequence.pages)) {
      ASSIGN_OR_RETURN(std::byte* const page, NewPage());
      sequence.pages.push_back(page);
    } else if (owners_[sequence.pages[i]] > 1) {
      ASSIGN_OR_RETURN(std::byte* const copy, NewPage());
      std::memcpy(copy, sequence.pages[i], page_bytes_);
      Release(std::exchange(sequence.pages[i], copy));
    }
  }
  return absl::OkStatus();
}

CachedSequence KvCache::Fork(const CachedSequence& sequence) {
  for (std::byte* page : sequence.pages) ++owners_[page];
  return sequence;
}

void KvCache::Truncate(CachedSequence& sequence, int64_t length) {
  sequence.length = std::clamp<int64_t>(length, 0, sequence.length);
  while (std::ssize(sequence.pages) > CeilDiv(sequence.length, kPagePositions)) {
    Release(sequence.pages.back());
    sequence.pages.pop_back();
  }
}

absl::StatusOr<std::byte*> KvCache::NewPage() {
  if (free_.empty()) {
    const int64_t pages = std::min(CeilDiv(kSlabBytes, page_bytes_), kMaxSlabPages);
    ASSIGN_OR_RETURN(Mapping slab, budget_.Allocate(pages * page_bytes_, kPurpose));
    for (int64_t i = pages - 1; i >= 0; --i) {
      free_.push_back(slab.data() + i * page_bytes_);
      owners_[free_.back()] = 0;
    }
    slabs_.push_back(std::move(slab));
  }
  std::byte* page = free_.back();
  free_.pop_back();
  owners_[page] = 1;
  return page;
}

void KvCache::Release(std::byte* page) {
  if (--owners_[page] == 0) free_.push_back(page);
}

}  // namespace lathe
