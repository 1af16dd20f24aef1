// What a model remembers of every sequence, in pages that sequences share until one writes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/chunk.h"
#include "runtime/page_pool.h"

namespace lathe {

// What a sequence has at one length, and loses as it grows.
struct Moment {
  int64_t length = 0;
  std::vector<Page*> ring;  // By position, as pages are. Null where one was given back.
  Page* state = nullptr;    // Null stands for zeros.
};

struct CachedSequence : Moment {
  std::vector<Page*> pages;
  Page* next_state = nullptr;  // What the present chunk writes.
  // Where the last step began. Its state and its window are kept until the next one begins.
  int64_t step_start = 0;
  Page* start_state = nullptr;
  bool tentative = false;         // If that step was, so is the window of each of its rows.
  std::vector<Moment> snapshots;  // By length.
};

// A step is Begin and Reserve, and then sweeps. A sweep is Open, HandOver and Advance for each of
// its chunks, and ends with Settle. The kernels may run as late as that, if each layer takes the
// chunks in order. After Settle, truncating to `step_start` undoes any part of the step.
class KvCache {
 public:
  static constexpr size_t kMaxSnapshots = 4;

  // `context` only bounds how much is allocated at once.
  KvCache(const Program& program, DeviceSet& devices, int64_t context);

  void Begin(CachedSequence& sequence, bool tentative);
  // Gives the sequence pages of its own for its next `count` positions. A new page is zero.
  absl::Status Reserve(CachedSequence& sequence, int64_t count);
  // The same for its ring, up to the position `end`, and gives it a state to write.
  absl::Status Open(CachedSequence& sequence, int64_t end);
  // Brings what the part will read up to date in its phase's places, and notes what it will write.
  absl::Status HandOver(const Chunk::Part& part, bool decode);
  void Advance(CachedSequence& sequence, int64_t end);
  // Frees what Advance gave back.
  void Settle();

  CachedSequence Fork(const CachedSequence& sequence);
  // Goes back to `length`, or else to the nearest length below it whose ring and state are kept.
  void Truncate(CachedSequence& sequence, int64_t length);
  // Where truncating a fork to `length` would leave it.
  int64_t Reach(const CachedSequence& sequence, int64_t length) const;
  // Keeps the positions of a tentative step up to `length`. With a state, the sequence is then at
  // the step's start, and sweeps that write only the state must take it to `length` again.
  void Rewind(CachedSequence& sequence, int64_t length);
  bool has_state() const { return states_.used(); }
  // Keeps the present ring and state. One snapshot too many displaces the least useful.
  void Snapshot(CachedSequence& sequence);
  void DropSnapshots(CachedSequence& sequence, int64_t longer_than = 0);

  // What all sequences hold, and what these do. A shared page counts once.
  int64_t Bytes() const;
  int64_t Bytes(std::span<const CachedSequence* const> sequences) const;
  // See PagePool::Trim. The second is for rings and states.
  void TrimPages() { pages_.Trim(); }
  void TrimMoments();

 private:
  // The first page of the ring that a row at this position reads.
  int64_t WindowPage(int64_t position) const;
  bool HasWindow(const Moment& moment, int64_t length) const;
  // Shares the state, and the pages that the next row reads.
  Moment Copy(const Moment& moment) const;
  void Release(Moment& moment);

  int64_t window_;
  PagePool pages_;
  PagePool ring_;
  PagePool states_;
};

}  // namespace lathe
