// Sparse attention: an indexer rates a row's positions, and attention keeps only the best.
#ifndef LATHE_IR_LATENT_TD
#define LATHE_IR_LATENT_TD

include "ir/graph.td"

def RelevanceOp : GraphOp<"relevance"> {
  let summary = "One score per position: the sum of each head's weight times max(score, 0)";
  let arguments = (ins Scores:$input, Rows:$weights);
  let results = (outs Scores:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($weights) `->` type($result)";
  let hasVerifier = 1;
}

def TopPositionsOp : GraphOp<"top_positions"> {
  let summary = "The positions with the largest scores, up to the row's own, in ascending order";
  let description = [{
    Ties go to the lower position. A row with no more positions than the result is wide reads no
    score, and gives 0, 1, 2 and so on. Any other row gives NaN if a score is not finite.
  }];
  let arguments = (ins Scores:$input, Indices:$positions);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def KeepOp : GraphOp<"keep", [AllTypesMatch<["input", "result"]>]> {
  let summary = "A mask by selection: minus infinity at every position that it does not name";
  let description = [{
    A row with no more positions than the selection is wide keeps them all. In any other row, a
    selection that starts with NaN makes the scores NaN.
  }];
  let arguments = (ins Scores:$input, Indices:$positions, Rows:$selection);
  let results = (outs Scores:$result);
  let assemblyFormat = "operands attr-dict `:` type($result) `,` type($selection)";
}

#endif  // LATHE_IR_LATENT_TD
