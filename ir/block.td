// Drafting a block. Every row of a step adds to the caches, but only a sequence's wanted rows go
// through the layers, and they go together. Decode wants all of its rows, so it is of no use here.
#ifndef LATHE_IR_BLOCK_TD
#define LATHE_IR_BLOCK_TD

include "ir/graph.td"

def FilterOp : UnaryOp<"filter", "A causal convolution along a block, whose taps vary by row", []> {
  let description = [{
    `taps` holds several taps side by side, each as wide as the input, and the op takes `count` of
    them from `first` on. `changes` holds as many, each with one value for a run of columns:

        result[r] = sum over t of (taps[first + t] + changes[r][first + t]) * input[r - t]

    Rows before the block's first are zeros.
  }];
  let arguments = (ins Rows:$input, Weight:$taps, Rows:$changes, Columns:$first,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<64>]>:$count);
  let assemblyFormat = [{
    operands attr-dict `:` type($input) `,` qualified(type($taps)) `,` type($changes)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    // The columns that share a change.
    int64_t groupSize() { return Width(getTaps()) / Width(getChanges()); }
  }];
}

#endif  // LATHE_IR_BLOCK_TD
