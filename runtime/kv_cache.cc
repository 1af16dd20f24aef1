#include "runtime/kv_cache.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/pools.h"
#include "support/status.h"

namespace lathe {
namespace {

int64_t PagesFor(int64_t length) { return CeilDiv(length, kPagePositions); }

absl::Status OwnPositions(PagePool& pool, std::vector<Page*>& pages, int64_t begin, int64_t end) {
  if (!pool.used() || begin == end) return absl::OkStatus();
  for (int64_t i = begin / kPagePositions; i < PagesFor(end); ++i) {
    if (i == std::ssize(pages)) pages.push_back(nullptr);
    // No row reads a position before it is written, so such a page needs no zeros.
    if (!pages[i] && pool.reuses_retired()) {
      ASSIGN_OR_RETURN(pages[i], pool.Take());
    }
    RETURN_IF_ERROR(pool.Own(pages[i]));
  }
  return absl::OkStatus();
}

void KeepPositions(PagePool& pool, std::vector<Page*>& pages, int64_t length) {
  for (; std::ssize(pages) > PagesFor(length); pages.pop_back()) pool.Release(pages.back());
}

}  // namespace

KvCache::KvCache(const Program& program, DeviceSet& devices, int64_t context)
    : window_(RingWindow(program)),
      pages_(program, Pool::kPages, devices, PagesFor(context)),
      ring_(program, Pool::kRing, devices, MostPages(Pool::kRing, window_, context, 0)),
      states_(program, Pool::kState, devices, MostPages(Pool::kState, 0, context, 0)) {}

int64_t KvCache::WindowPage(int64_t position) const {
  return std::max<int64_t>(0, position + 1 - window_) / kPagePositions;
}

bool KvCache::HasWindow(const Moment& moment, int64_t length) const {
  for (int64_t i = WindowPage(length); i < PagesFor(length); ++i) {
    if (!moment.ring[i]) return false;
  }
  return true;
}

Moment KvCache::Copy(const Moment& moment) const {
  Moment copy = {moment.length, std::vector<Page*>(moment.ring.size()), Share(moment.state)};
  for (int64_t i = WindowPage(moment.length); i < std::ssize(moment.ring); ++i) {
    copy.ring[i] = Share(moment.ring[i]);
  }
  return copy;
}

void KvCache::Release(Moment& moment) {
  KeepPositions(ring_, moment.ring, 0);
  states_.Release(moment.state);
  moment.length = 0;
}

void KvCache::Begin(CachedSequence& sequence, bool tentative) {
  for (int64_t i = 0; ring_.used() && i < WindowPage(sequence.length); ++i) {
    ring_.Release(sequence.ring[i]);
  }
  states_.Release(sequence.start_state);
  sequence.start_state = Share(sequence.state);
  sequence.step_start = sequence.length;
  sequence.tentative = tentative;
}

absl::Status KvCache::Reserve(CachedSequence& sequence, int64_t count) {
  return OwnPositions(pages_, sequence.pages, sequence.length, sequence.length + count);
}

absl::Status KvCache::Open(CachedSequence& sequence, int64_t end) {
  RETURN_IF_ERROR(OwnPositions(ring_, sequence.ring, sequence.length, end));
  if (!states_.used() || sequence.next_state) return absl::OkStatus();
  if (!sequence.state) RETURN_IF_ERROR(states_.Own(sequence.state));
  ASSIGN_OR_RETURN(sequence.next_state, states_.Take());
  return absl::OkStatus();
}

absl::Status KvCache::HandOver(const Chunk::Part& part, bool decode) {
  const auto from = [&](PagePool& pool, const std::vector<Page*>& pages, int64_t first) {
    for (int64_t i = first; pool.used() && i < PagesFor(part.end); ++i) {
      RETURN_IF_ERROR(pool.HandOver(*pages[i], decode, i >= part.begin / kPagePositions));
    }
    return absl::OkStatus();
  };
  const CachedSequence& sequence = *part.sequence;
  RETURN_IF_ERROR(from(pages_, sequence.pages, 0));
  RETURN_IF_ERROR(from(ring_, sequence.ring, WindowPage(part.begin)));
  if (!states_.used()) return absl::OkStatus();
  RETURN_IF_ERROR(states_.HandOver(*sequence.state, decode, /*writes=*/false));
  return states_.HandOver(*sequence.next_state, decode, /*writes=*/true);
}

void KvCache::Advance(CachedSequence& sequence, int64_t end) {
  sequence.length = end;
  const bool forgets = ring_.used() && !sequence.tentative;
  for (int64_t i = PagesFor(sequence.step_start); forgets && i < WindowPage(end); ++i) {
    ring_.Retire(sequence.ring[i]);
  }
  std::swap(sequence.state, sequence.next_state);
  states_.Retire(sequence.next_state);
}

void KvCache::Settle() {
  ring_.Settle();
  states_.Settle();
}

CachedSequence KvCache::Fork(const CachedSequence& sequence) {
  CachedSequence fork = {Copy(sequence), sequence.pages};
  std::ranges::for_each(fork.pages, Share);
  for (const Moment& snapshot : sequence.snapshots) fork.snapshots.push_back(Copy(snapshot));
  return fork;
}

void KvCache::Truncate(CachedSequence& sequence, int64_t length) {
  length = std::clamp<int64_t>(length, 0, sequence.length);
  states_.Release(sequence.next_state);
  DropSnapshots(sequence, length);
  const bool kept = states_.used() ? length == sequence.length && length > 0
                                   : !ring_.used() || HasWindow(sequence, length);
  const int64_t start = sequence.step_start <= length ? sequence.step_start : 0;
  const Moment* snapshot = sequence.snapshots.empty() ? nullptr : &sequence.snapshots.back();
  if (kept) {
    sequence.length = length;
  } else if (snapshot && snapshot->length > start) {
    Release(sequence);
    static_cast<Moment&>(sequence) = Copy(*snapshot);
  } else {
    states_.Release(sequence.state);
    if (start > 0) sequence.state = Share(sequence.start_state);
    sequence.length = start;
  }
  KeepPositions(pages_, sequence.pages, sequence.length);
  KeepPositions(ring_, sequence.ring, sequence.length);
  if (!kept || sequence.step_start >= length) {
    states_.Release(sequence.start_state);
    sequence.step_start = 0;
  }
}

int64_t KvCache::Reach(const CachedSequence& sequence, int64_t length) const {
  if (length >= sequence.length) return sequence.length;
  const bool has_window = !ring_.used() || WindowPage(length) == WindowPage(sequence.length);
  if (has_window && !states_.used()) return length;
  const auto after = std::ranges::upper_bound(sequence.snapshots, length, {}, &Moment::length);
  return after == sequence.snapshots.begin() ? 0 : (after - 1)->length;
}

void KvCache::Rewind(CachedSequence& sequence, int64_t length) {
  if (!states_.used() || length == sequence.step_start) return Truncate(sequence, length);
  DropSnapshots(sequence, length);
  KeepPositions(pages_, sequence.pages, length);
  KeepPositions(ring_, sequence.ring, length);
  states_.Release(sequence.state);
  sequence.state = Share(sequence.start_state);
  sequence.length = sequence.step_start;
}

void KvCache::Snapshot(CachedSequence& sequence) {
  if (sequence.length == 0 || (!ring_.used() && !states_.used())) return;
  DropSnapshots(sequence, sequence.length - 1);
  std::vector<Moment>& all = sequence.snapshots;
  all.push_back(Copy(sequence));
  if (all.size() <= kMaxSnapshots) return;
  // The tokens that one saves, against those that would be computed anyway after going back to it.
  const auto worth = [&](const Moment& snapshot) {
    const int64_t before = &snapshot == all.data() ? 0 : (&snapshot - 1)->length;
    return 1.0 * (snapshot.length - before) / (sequence.length - snapshot.length);
  };
  const auto least = std::ranges::min_element(all.begin(), all.end() - 1, {}, worth);
  Release(*least);
  all.erase(least);
}

void KvCache::DropSnapshots(CachedSequence& sequence, int64_t longer_than) {
  std::vector<Moment>& all = sequence.snapshots;
  for (; !all.empty() && all.back().length > longer_than; all.pop_back()) Release(all.back());
}

int64_t KvCache::Bytes() const {
  return pages_.owned_bytes() + ring_.owned_bytes() + states_.owned_bytes();
}

int64_t KvCache::Bytes(std::span<const CachedSequence* const> sequences) const {
  std::unordered_set<const Page*> seen;
  const auto unseen = [&](std::span<Page* const> pages) {
    int64_t count = 0;
    for (const Page* page : pages) count += page && seen.insert(page).second;
    return count;
  };
  const auto bytes_of = [&](const Moment& moment) {
    return unseen(moment.ring) * ring_.page_bytes() +
           unseen({&moment.state, 1}) * states_.page_bytes();
  };
  int64_t bytes = 0;
  for (const CachedSequence* sequence : sequences) {
    bytes += unseen(sequence->pages) * pages_.page_bytes() + bytes_of(*sequence) +
             unseen({&sequence->start_state, 1}) * states_.page_bytes();
    for (const Moment& snapshot : sequence->snapshots) bytes += bytes_of(snapshot);
  }
  return bytes;
}

void KvCache::TrimMoments() {
  ring_.Trim();
  states_.Trim();
}

}  // namespace lathe
