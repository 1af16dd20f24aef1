#include "codegen/rows_kernel.h"

#include <numeric>

#include "codegen/own_part.h"
#include "codegen/row.h"
#include "support/arithmetic.h"

namespace lathe::emit {

using graph::Width;

RowStrips::RowStrips(kernel::FusedRowsOp op, int64_t columns, bool by_group) {
  for (const auto [value, result] :
       llvm::zip(op.getBody()->back().getOperands(), op.getResults())) {
    const int64_t run = GroupRun(value);
    const int64_t wanted = NeedsWholeRow(value)  ? Width(value)
                           : by_group && run > 0 ? run
                                                 : std::min(columns, Width(value));
    const int64_t strip =
        RoundUp(wanted, std::lcm(ColumnGranule(value), std::max<int64_t>(run, 1)));
    results_.push_back({value, result, strip, CeilDiv(Width(value), strip)});
    count_ += results_.back().units;
  }
}

int64_t RowStrips::widest() const { return std::ranges::max(results_, {}, &Result::strip).strip; }

void RowStrips::Write(const Task& task, const Team& team) const {
  ForOwnPart(task.unit, results_, &Result::units, [&](const Result& r, Val number) {
    const Val begin = number * r.strip;
    const Val end = Min(begin + r.strip, Width(r.result));
    task.ForRows([&](Val row) { Row(task, row).Write(r.yielded, r.result, begin, end, team); });
  });
}

}  // namespace lathe::emit
