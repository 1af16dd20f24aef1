// The inner loops of a matmul: one panel of a packed weight times rows of prepared input.
#pragma once

#include <memory>
#include <optional>

#include "codegen/cpu/dot.h"
#include "codegen/layout.h"

namespace lathe::cpu {

// The records of a tile's rows are interleaved, run by run, so a tile reads them as one stream.
// Rows that go one by one are tiles of one.
class Panels {
 public:
  Panels(graph::WeightType type, const Target& target, bool f32);

  int64_t panel_bytes() const { return layout_.Bytes(layout_.panel(), width_); }
  int64_t record_row_bytes() const { return dot_->RowBytes(width_); }
  int64_t unpacked_bytes() const;

  // Writes the records of one row of f32 values.
  void Prepare(Val floats, Val records, Val row, Val tile_rows) const;
  // Likewise, from the records of a row that was prepared alone.
  void Copy(Val alone, Val records, Val row, Val tile_rows) const;

  // Each writes a panel's width of products per row, `stride` bytes apart.
  struct Job {
    Val panel;
    Val records;
    Val rows;
    Val products;
    Val stride;
    Val next;  // The panel that the thread takes after this one.
  };
  // Bound by memory: unpacks in registers, as the weights stream in, once for each tile of rows.
  void Stream(const Job& job, int64_t tile_rows) const;
  // Bound by arithmetic: unpacks the panel once, into `unpacked`, and runs whole tiles over it.
  void Tile(const Job& job, int64_t tile_rows, Val unpacked) const;

 private:
  Val FirstRecord(Val records, Val row, Val tile_rows) const;
  // How many of a packed panel's vectors one pass reads.
  int PackedVectors() const;
  // Calls `body` for each run of the panel, with its index and its operands. A packed panel's are
  // those of PackedVectors(), from `column` on.
  using RunBody = llvm::function_ref<void(Val run, Dot::Operands operands)>;
  void ForPackedRuns(Val panel, Val column, Val runs, Vals& carried, RunBody body) const;
  void ForUnpackedRuns(Val unpacked, Val runs, Vals& carried, RunBody body) const;
  Val OperandAddress(Val unpacked, Val run, int vector, int operand) const;
  // Reads `unpacked`, if there is one, in place of the job's panel.
  void Multiply(const std::string& name, const Job& job, int64_t tile_rows, int fewest_passes,
                std::optional<Val> unpacked = {}) const;

  Layout layout_;
  std::string name_;  // Of the layout and the arithmetic, for subroutines.
  std::unique_ptr<Dot> dot_;
  int64_t width_;
  int64_t runs_;
  int lanes_;
  int vectors_;
  bool prefetches_alone_;  // For the weights of a single row.
};

}  // namespace lathe::cpu
