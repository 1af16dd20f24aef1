#pragma once

#include <cstddef>
#include <span>

namespace lathe {

// While this lives, the whole pages in a part of a Mapping take no main memory, and must not be
// touched. What they held is lost.
class IdlePages {
 public:
  explicit IdlePages(std::span<std::byte> part);
  IdlePages(const IdlePages&) = delete;
  IdlePages& operator=(const IdlePages&) = delete;
  ~IdlePages();

 private:
  std::span<std::byte> pages_;
};

}  // namespace lathe
