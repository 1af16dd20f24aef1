// A kernel of row ops, for any device.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// The kernel's results, cut into strips of columns. Each strip is a unit of its one stage.
class RowStrips {
 public:
  // A strip has about `columns`, but all of a row if it needs a sum over that, and with `by_group`
  // no more than one group of a norm.
  RowStrips(kernel::FusedRowsOp op, int64_t columns, bool by_group = false);

  int64_t count() const { return count_; }
  int64_t widest() const;
  void Write(const Task& task, const Team& team = {}) const;

 private:
  struct Result {
    mlir::Value yielded;
    mlir::Value result;
    int64_t strip;
    int64_t units;
  };

  std::vector<Result> results_;
  int64_t count_ = 0;
};

}  // namespace lathe::emit
