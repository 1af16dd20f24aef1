// What a GPU's attention schedules share: the heads' sizes, and the terms of a running softmax.
#pragma once

#include "codegen/cache.h"
#include "codegen/gpu/threads.h"
#include "codegen/math.h"

namespace lathe::gpu {

// The score of what a row cannot see. It is finite, so that a page with nothing visible changes no
// bit of the row's state.
inline constexpr double kHidden = -0x1p127;

struct Heads {
  explicit Heads(kernel::AttentionOp op)
      : queries(op.getQueries()),
        keys(op.getKeys()),
        values(op.getValues()),
        positions(op.getPositions()),
        sinks(op.getSinks()),
        result(op.getResult()),
        size(static_cast<int>(op.getKeys().getType().getHeadSize())),
        count(graph::Width(queries) / size),
        sharing(graph::Width(queries) / graph::Width(keys)),
        window(static_cast<int64_t>(op.getWindow())),
        scale(op.getScale().convertToFloat()),
        ahead(op.getAhead()) {}

  // The positions that a row sees.
  struct Range {
    Val begin;
    Val end;

    Val first_page() const { return begin / kPagePositions; }
    Val end_page() const { return (end + (kPagePositions - 1)) / kPagePositions; }
    // For each of `lanes` positions from `first` on.
    Val Holds(Val first, int lanes) const {
      const Val index = Iota(I32[lanes]);
      return (index >= Convert(begin - first, I32)) & (index < Convert(end - first, I32));
    }
  };
  Range Visible(const Task& task, Val row) const {
    const Val position = task.Index(positions, row);
    const Val end = VisibleEnd(task, row, position, ahead);
    return {window == 0 ? Val(0).As(I64) : Max(position + (1 - window), 0), end};
  }
  // A slot of the page, or if it lies before the window, the window's first. What has left the
  // window may be NaN, which a share of zero would not cancel.
  Val InWindow(const Range& visible, Val page, Val slot) const {
    return window == 0 ? slot : Max(slot, visible.begin - page * kPagePositions);
  }

  // A softmax starts from the head's sink, which is a score that has no value.
  Val FirstMaximum(const Task& task, Val head) const {
    return sinks ? Load(F32, task.places.at(sinks) + head * 4) : Val(kHidden).As(F32);
  }
  Val FirstSum() const { return Val(sinks ? 1 : 0).As(F32); }

  mlir::Value queries;
  mlir::Value keys;
  mlir::Value values;
  mlir::Value positions;
  mlir::Value sinks;
  mlir::Value result;
  int size;
  int64_t count;
  int64_t sharing;  // Query heads per cached head.
  int64_t window;
  float scale;
  bool ahead;
};

// Raises the running maximum, and gives the factor for what has been summed so far.
inline Val Raise(Val& maximum, Val candidate) {
  const Val old = std::exchange(maximum, Max(maximum, candidate));
  return Exp(old - maximum);
}

// Joins a part of a softmax to `state`, which is likewise an output, a maximum and a sum.
inline void Merge(Vals& state, Val output, Val maximum, Val sum) {
  const Val factor = Raise(state[1], maximum);
  const Val share = Exp(maximum - state[1]);
  state[0] = Fma(output, share, state[0] * factor);
  state[2] = Fma(share, sum, state[2] * factor);
}

}  // namespace lathe::gpu
