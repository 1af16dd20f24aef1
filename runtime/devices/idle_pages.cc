#include "runtime/devices/idle_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace lathe {

IdlePages::IdlePages(std::span<std::byte> part) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t lead = -reinterpret_cast<uintptr_t>(part.data()) % page;
  if (lead < part.size()) pages_ = part.subspan(lead, (part.size() - lead) / page * page);
  // Else a neighbour's huge page would bring some of them back.
  madvise(pages_.data(), pages_.size(), MADV_NOHUGEPAGE);
  madvise(pages_.data(), pages_.size(), MADV_DONTNEED);
}

IdlePages::~IdlePages() { madvise(pages_.data(), pages_.size(), MADV_HUGEPAGE); }

}  // namespace lathe
