// Addresses in the paged KV cache.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// In a page, a head's keys are [dimension][slot] and its values [slot][dimension]. So both products
// of attention run along vectors, and neither needs a sum across lanes.
class CacheView {
 public:
  CacheView(const Task& task, mlir::Value cache);

  bool f16() const { return element_ != F32; }

  // The part of one head in the row's page of that number.
  Val Head(Val row, Val page, Val head) const;
  Val Address(Val head, Val slot, Val dimension) const;

  // Neighbours in memory, as F32: slots of keys, or dimensions of values.
  Val Read(Val address, int lanes) const;
  // Stores neighbouring columns of one head.
  void Write(Val row, Val position, Val column, Val values) const;

 private:
  graph::CacheType type_;
  Type element_;
  Val pages_;
  Val offset_;
};

}  // namespace lathe::emit
