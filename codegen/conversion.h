// Emits the conversion of whole rows of a weight: decoding, quantizing and repacking.
#pragma once

#include "codegen/builder.h"
#include "codegen/layout.h"

namespace lathe::emit {

// Hands out parts of a thread's scratch memory, and counts how much that must hold.
class Scratch {
 public:
  explicit Scratch(Val base) : base_(base) {}
  Val Take(int64_t bytes);
  int64_t size() const { return size_; }

 private:
  Val base_;
  int64_t size_ = 0;
};

// Writes one row of a weight as f32, padded to a multiple of 16 values.
void DecodeRow(graph::WeightType type, Val weight, Val row, Val floats, Scratch& scratch);

// Writes one row of a packed weight from the stored one. A row from `rows` on pads the last panel.
void ConvertRow(graph::WeightType from, graph::WeightType to, Val source, Val destination, Val row,
                Val rows, Scratch& scratch);

}  // namespace lathe::emit
