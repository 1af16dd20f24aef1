// The keys and values of every sequence, in pages that sequences share until one writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/memory.h"

namespace lathe {

struct CachedSequence {
  int64_t length = 0;
  std::vector<std::byte*> pages;
};

class KvCache {
 public:
  KvCache(int64_t page_bytes, MemoryBudget& budget);

  // Gives the sequence pages of its own for its next `count` positions. A new page holds anything.
  // The length stays, so truncating to it undoes this.
  absl::Status Reserve(CachedSequence& sequence, int64_t count);

  CachedSequence Fork(const CachedSequence& sequence);
  void Truncate(CachedSequence& sequence, int64_t length);

 private:
  absl::StatusOr<std::byte*> NewPage();
  void Release(std::byte* page);

  int64_t page_bytes_;
  MemoryBudget& budget_;
  std::vector<Mapping> slabs_;
  absl::flat_hash_map<std::byte*, int64_t> owners_;  // How many sequences hold each page.
  std::vector<std::byte*> free_;                     // The last is used first.
};

}  // namespace lathe
