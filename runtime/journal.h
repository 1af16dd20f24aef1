// What a tentative step keeps so that a recurrent state can be taken to any of its rows: the rows
// that the state's launches read. Those launches can then run again, and no others need to.
#pragma once

#include <bitset>
#include <cstdint>
#include <unordered_map>

#include "runtime/phase.h"

namespace lathe {

// Nothing is copied. While a chunk is journaled, those buffers lie in the journal instead of the
// row arena, where later launches would overwrite them.
class Journal {
 public:
  // As in the row arena, a buffer starts at `offset` times the chunk's capacity.
  struct Buffer {
    int64_t offset = 0;
    int64_t stride = 0;
  };

  explicit Journal(const Program& program);

  // What a chunk of so many rows takes, in any phase.
  int64_t Bytes(int64_t rows) const;
  bool LiesOn(int64_t device) const { return devices_[device]; }
  // `use` is the program's own Binding::value, Transfer::offset or Port::offset, and not a copy,
  // since many buffers have one offset in turn. Null if that buffer stays in the row arena.
  const Buffer* Find(const int64_t& use) const;

 private:
  void Add(const Phase& phase);

  const Program& program_;
  int64_t row_bytes_ = 0;
  std::bitset<kMaxDevices> devices_;
  std::unordered_map<const int64_t*, Buffer> buffers_;
};

}  // namespace lathe
