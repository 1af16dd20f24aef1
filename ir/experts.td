// Mixture of experts. A row has k slots, and `ids` says which matrix each slot takes.
#ifndef LATHE_IR_EXPERTS_TD
#define LATHE_IR_EXPERTS_TD

include "ir/graph.td"

def RouteOp : GraphOp<"route", [AllTypesMatch<["ids", "shares"]>]> {
  let summary = "The experts with the highest scores, best first, and their shares of the output";
  let description = [{
    Scores are the softmax of the logits, or with `sigmoid` that of each. `bias` is added to them
    for choosing only. The experts form `groups` equal runs, each worth its two highest scores, and
    only the best `groups_used` runs take part. Ties go to the lower number.

    A share is the expert's score, with `normalize` divided by the sum of those chosen, times
    `factor`. If a logit or a bias is not finite, the row's shares are NaN; its ids are still valid.
  }];
  let arguments = (ins Rows:$logits, Optional<Weight>:$bias, UnitAttr:$sigmoid, UnitAttr:$normalize,
                       DefaultValuedAttr<F32Attr, "1.0f">:$factor,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$groups,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$groups_used);
  let results = (outs Rows:$ids, Rows:$shares);
  let assemblyFormat = [{
    $logits (`,` $bias^)? attr-dict `:` type($logits) (`,` qualified(type($bias))^)? `->` type($ids)
  }];
  let extraClassDeclaration = "static constexpr int64_t kMostGroups = 32;";
  let hasVerifier = 1;
}

def FetchOp : GraphOp<"fetch", [AllTypesMatch<["ids", "result"]>]> {
  let summary = "The same ids, with the reads of their experts under way";
  let description = [{
    The stacks of the matmuls that take the result are streamed. `number` counts a function's
    fetches, for guesses to name them.
  }];
  let arguments = (ins Rows:$ids, ConfinedAttr<I64Attr, [IntNonNegative]>:$number);
  let results = (outs Rows:$result);
  let assemblyFormat = "$number `of` $ids attr-dict `:` type($ids)";
}

def GuessOp : Op<GraphDialect, "guess"> {
  let summary = "Tells the runtime which ids a later fetch will probably get";
  let description = [{
    What leads only to guesses runs only if the runtime asks for them. A `two_step` guess has seen
    the shared expert's output.
  }];
  let arguments = (ins Rows:$ids, ConfinedAttr<I64Attr, [IntNonNegative]>:$fetch,
                       UnitAttr:$two_step);
  let assemblyFormat = "$ids `for` $fetch attr-dict `:` type($ids)";
}

class SlotOp<string mnemonic, string what>
    : GraphOp<mnemonic, [RowLocal, ColumnLocal, AllTypesMatch<["input", "result"]>]> {
  let summary = what # " the table's row that its id names; a row of one value repeats";
  let arguments = (ins Rows:$input, Weight:$table, Rows:$ids);
  let results = (outs Rows:$result);
  let assemblyFormat = [{
    $input `,` $table `by` $ids attr-dict `:` type($input) `,` qualified(type($table)) `by` type($ids)
  }];
  let hasVerifier = 1;
}

def SlotAddOp : SlotOp<"slot_add", "Each slot plus">;
def SlotMulOp : SlotOp<"slot_mul", "Each slot times">;

def CombineOp : GraphOp<"combine", [RowLocal, ColumnLocal]> {
  let summary = "The sum of each slot times its share, first slot first";
  let arguments = (ins Rows:$input, Rows:$shares);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($shares) `->` type($result)";
  let hasVerifier = 1;
}

#endif  // LATHE_IR_EXPERTS_TD
