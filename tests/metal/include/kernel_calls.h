// What a compiled kernel and the stand-in ask of each other. Every kernel includes this, so it
// includes nothing.
#pragma once

namespace stand_in {

using Address = unsigned long;

// One member for each attribute that a kernel's parameter may have.
struct Inputs {
  const void* buffer;
  Address threadgroup_memory;
  unsigned thread_index_in_threadgroup;
  unsigned simdgroup_index_in_threadgroup;
  unsigned threadgroup_position_in_grid;
};

// These give the host's address of an access, or end the dispatch with a fault.
Address ReachDevice(Address address, unsigned bytes, bool store);
Address ReachShared(Address offset, unsigned bytes, bool store);
void Barrier(const void* site);

// The first thread of a SIMD group holds its tiles. The others only have to make the same calls.
struct Tile {
  float at[8][8];
};
void FillTile(Tile& tile, float value);
void LoadTile(Tile& tile, Address offset, Address elements_per_row, bool transpose);
void StoreTile(const Tile& tile, Address offset, Address elements_per_row);
void MultiplyTiles(Tile& d, const Tile& a, const Tile& b, const Tile& c);

}  // namespace stand_in
