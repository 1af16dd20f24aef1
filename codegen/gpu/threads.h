// What a GPU's schedules use beside codegen/builder.h. They are written as the code of one thread.
// Its I64 indices become 32 bits wide, but for the last product that is added to a pointer.
#pragma once

#include "codegen/task.h"

namespace lathe::gpu {

using namespace emit;  // NOLINT(google-build-using-namespace): schedules are written in it.

// The values that a thread loads or computes at once: 16 bytes of f32.
inline constexpr int kQuad = 4;

Val Thread();
Val Group();
Val Subgroup();
void Barrier();
// All the threads of a workgroup, a multiple of 64. The team's folds take shared memory.
Team Workgroup(int threads, Scratch& shared);

// Whole words, at an offset in shared memory that is aligned as an address must be.
Val SharedLoad(Type type, Val offset);
void SharedStore(Val offset, Val value);
// 16 bytes. They have arrived, for the whole workgroup, after WaitForCopies.
void CopyAsync(Val offset, Val address);
void WaitForCopies();

// Each I32 of `sums` gains the dot product of the signed bytes in its `words` and in `word`.
Val DotBytes(Val sums, Val words, Val word);

// A matrix in shared memory, by rows.
struct Tile {
  Val offset;
  int stride;

  Tile At(Val row, Val byte) const { return {offset + row * stride + byte, stride}; }
};

// The matrix unit. See the tile ops in ir/simt/simt.td.
Val ZeroTile();
Val LoadLeftTile(Tile tile);
Val LoadRightTile(Tile tile, bool transposed);
Val MultiplyTiles(Val left, Val right, Val sum);
void StoreTile(Tile tile, Val sum);
// All are I32[4] but the masks, which are one word.
Val MultiplySparse(Val left, Val masks, Val right, Val sums);

}  // namespace lathe::gpu
