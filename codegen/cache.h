// Addresses in the paged KV cache.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// In a page, a head's keys are [dimension][slot] and its values [slot][dimension]. So both products
// of attention run along vectors, and neither needs a sum across lanes. An int8 head ends in an f32
// scale for each slot.
class CacheView {
 public:
  CacheView(const Task& task, mlir::Value cache);

  int bits() const { return element_.bits; }
  bool f16() const { return element_ == I16; }
  bool quantized() const { return element_ == I8; }
  int64_t head_bytes() const { return plan::PageBytes(type_) / type_.getHeads(); }

  // The part of one head in the row's page of that number.
  Val Head(Val row, Val page, Val head) const;
  Val Address(Val head, Val slot, Val dimension) const;
  // The address of what a slot's int8 codes are multiplied by.
  Val Scale(Val head, Val slot) const;

  // Neighbours in memory, as F32: slots of keys, or dimensions of values. Codes are not scaled.
  Val Read(Val address, int lanes) const;
  // Stores neighbouring columns of one head.
  void Write(Val row, Val position, Val column, Val values) const;
  // Rounds the head that starts at `column` to int8, and stores it with its scale.
  void Quantize(Val row, Val position, Val column, int lanes,
                llvm::function_ref<Val(Val column)> values) const;

 private:
  graph::CacheType type_;
  Type element_;
  Val pages_;
  Val offset_;
};

}  // namespace lathe::emit
