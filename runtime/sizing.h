// The bytes that a program takes with a given context, sweep and count of slots.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/chunk.h"
#include "runtime/footprint.h"
#include "runtime/journal.h"

namespace lathe {

// What a budget decides.
struct Sizes {
  bool streamed() const { return !slots.empty(); }

  int64_t context = 0;
  int64_t chunk = 0;
  int64_t sweep_rows = chunk;
  std::vector<int64_t> slots;  // By device. Empty if the experts are resident.
};

class Sizing {
 public:
  Sizing(const Program& program, const RunOptions& options, int threads, const Budget& budget = {});
  // `options` are the target's.
  static Sizing OfDrafter(const Program& program, const RunOptions& options, int threads,
                          const BorrowedWeights& borrowed);
  // A drafter's sizes, from its target's.
  Sizes Beside(const Sizes& target) const;

  const ChunkLimits& limits() const { return limits_; }

  // By device: the slots that one row needs, or those that RunOptions::expert_slots asks for.
  std::vector<int64_t> FewestSlots() const;
  // Likewise those that hold every expert.
  std::vector<int64_t> MostSlots() const;

  // Of the CPU's `slots`, those that make room while the row arena has `row_bytes` for a sweep.
  int64_t SlotsToLend(int64_t slots, int64_t chunk, int64_t row_bytes) const;

  Footprint::Memory MemoryOn(int64_t device, const Sizes& sizes) const;
  // The most that steps of one sequence allocate on the CPU, a drafter's too, with all that is
  // rounded up.
  int64_t GrowthBytes(const Sizes& sizes) const;
  // Main memory beyond MemoryOn(0).
  int64_t BufferBytes(const Sizes& sizes) const;

 private:
  int64_t ArenaBytes(int64_t device, const Sizes& sizes) const;
  int64_t JournalBytes(int64_t device, const Sizes& sizes) const;
  int64_t SweepBytes(int64_t device, const Sizes& sizes) const;
  int64_t PoolBytes(Pool pool, int64_t device, const Sizes& sizes) const;
  int64_t SlotBytes(int64_t device, int64_t slots) const;
  int64_t LogitBytes(const Sizes& sizes) const;
  int64_t RoundingBytes(const Sizes& sizes) const;
  int64_t LoadingBytes() const;
  int64_t RunningBytes(const Sizes& sizes) const;

  const Program& program_;
  ChunkLimits limits_;
  int threads_;
  int64_t layer_slots_;  // Zero if the layers share theirs.
  int64_t tentative_rows_;
  Journal journal_;
  BorrowedWeights borrowed_;
  std::unique_ptr<const Sizing> drafter_;
  std::vector<int64_t> hosts_;  // Of the drafter's devices.
};

}  // namespace lathe
