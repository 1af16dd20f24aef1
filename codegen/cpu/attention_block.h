// What attention does with one block of one cached head. Every sum runs in order of dimension or of
// slot, so a query gets the same bits alone and in a tile.
#pragma once

#include "codegen/cache.h"
#include "codegen/cpu/instructions.h"
#include "codegen/cpu/target.h"

namespace lathe::cpu {

inline constexpr int kBlock = kPagePositions;
// The queries whose sums stay in registers together.
inline constexpr int kBlockTile = 6;

// For x <= 0. It keeps NaN, and is exactly 1 at 0 and exactly 0 from -127 down.
Val Exp2(Val x);

// One query's running softmax, in memory. Sums and outputs are in units of 2^maximum.
struct Softmax {
  static constexpr int kHeaderBytes = 128;
  Val address;

  Val sums() const { return address; }  // A vector, whose lanes are added up only at the end.
  Val maximum() const { return address + 64; }
  Val factor() const { return address + 68; }  // What the outputs have yet to be multiplied by.
  Val outputs() const { return address + kHeaderBytes; }
  // Raises the maximum, and gives the logarithm of the factor for what has been summed so far.
  Val Raise(Val candidate) const;
};

struct HeadShape {
  HeadShape(kernel::AttentionOp op, const Target& target);

  int64_t state_bytes() const { return Softmax::kHeaderBytes + RoundUp(4 * size, 64); }
  int64_t row_states() const { return sharing * state_bytes(); }
  Softmax StateOf(Val states, Val query) const { return {states + query * state_bytes()}; }

  int64_t size;
  int64_t cached;
  int64_t sharing;  // Query heads per cached head.
  Type vector;
  Type piece;  // The widest vector that divides a head.
  int accumulators;
};

// Addresses. Queries and their states lie by row, and then by head.
struct BlockJob {
  Val keys;
  Val values;
  Val next_keys;  // Only prefetched.
  Val queries;
  Val states;
  Val scratch;
};

struct Range {
  Val begin;
  Val end;
};

int64_t BlockScratchBytes(const HeadShape& heads, int64_t rows);

// Runs straight over the cache. The other slots may hold anything.
void AttendOneRow(const HeadShape& heads, const CacheView& keys, const CacheView& values,
                  const BlockJob& job, Range slots);
// For a multiple of kBlockTile rows that see every slot. It converts the block once for them all.
void AttendInTiles(const HeadShape& heads, const CacheView& keys, const CacheView& values,
                   const BlockJob& job, Val rows);

}  // namespace lathe::cpu
