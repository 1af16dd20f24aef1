#pragma once

#include <utility>

#include "codegen/builder.h"
#include "support/arithmetic.h"

namespace lathe::emit {

// Hands out parts of a task's own memory, and counts how much that must hold.
class Scratch {
 public:
  explicit Scratch(Val base) : base_(base) {}

  Val Take(int64_t bytes) { return base_ + std::exchange(size_, size_ + RoundUp(bytes, 64)); }
  int64_t size() const { return size_; }

 private:
  Val base_;
  int64_t size_ = 0;
};

}  // namespace lathe::emit
