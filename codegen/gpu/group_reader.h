// A GPU's threads split a row of weights finer than a block. This reads one such group of weights,
// whose place in its block is known only at run time.
#pragma once

#include "codegen/block_reader.h"
#include "codegen/gpu/threads.h"

namespace lathe::gpu {

// A packed weight on the device.
class Packed {
 public:
  Packed(graph::WeightType type, Val address);

  const Layout& layout() const { return layout_; }
  const Format& format() const { return layout_.format(); }
  int group_values() const { return std::min(layout_.values(), 32); }
  int64_t groups() const { return CeilDiv(width_, group_values()); }
  int64_t padded_rows() const { return RoundUp(rows_, layout_.panel()); }
  // Of the panel that holds the row.
  Val BlockAddress(Val row, Val block) const;

 private:
  Layout layout_;
  int64_t rows_;
  int64_t width_;
  Val address_;
};

// Weights are counted from the start of the group. Four lanes make each load 16 bytes wide.
class GroupReader final : public BlockReader {
 public:
  // The `number`-th of a block's groups of so many `values`. Planes with an element for each weight
  // lie in groups of Packed::group_values, and allow no others.
  struct Place {
    Val block;
    Val number;
    int values;
  };
  GroupReader(const Packed& weight, Val first_row, const Place& place, int lanes);
  // Groups are counted through the row.
  GroupReader(const Packed& weight, Val first_row, Val group, int lanes);

  const Format& format() const { return layout_.format(); }
  int values() const { return values_; }

  Val Elements(int plane, int first_weight, int count, int stride) override;
  // All the weights, as F32.
  Vals Weights();

 private:
  Val Bytes(int plane, int first_weight, int low) override;
  Val ByPlace(int weight, llvm::function_ref<int(int)> number) override;
  Val Shared(int plane, int weight);

  const Layout& layout_;
  int values_;
  int groups_;       // In a block.
  Val within_;       // The group's number in its block.
  BlockReader own_;  // Moved so that the group's own bits seem to be the block's first.
};

}  // namespace lathe::gpu
