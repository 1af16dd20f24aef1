#ifndef LATHE_IR_RECURRENT_TD
#define LATHE_IR_RECURRENT_TD

include "ir/graph.td"

// Takes each sequence's rows in order. `next` is the state after the last of them.
class RecurrentOp<string mnemonic> : GraphOp<mnemonic, [AllTypesMatch<["state", "next"]>]> {
  let results = (outs Rows:$result, State:$next);
  let hasVerifier = 1;
}

def ConvolveOp : RecurrentOp<"convolve"> {
  let summary = "SiLU of a causal convolution over positions, in each column by itself";
  let description = [{
    `taps` has a row for each column, whose last weight meets the newest input. The state holds the
    earlier inputs as its heads, the oldest first.
  }];
  let arguments = (ins Rows:$input, Weight:$taps, State:$state);
  let assemblyFormat = [{
    operands attr-dict `:` type($input) `,` qualified(type($taps)) `,` qualified(type($state))
    `->` type($result)
  }];
}

def DeltaRuleOp : RecurrentOp<"delta_rule"> {
  let summary = "The gated delta rule: linear attention that corrects what it remembers of a key";
  let description = [{
    The input holds all queries, all keys and then all values. `decay` and `strength` have one
    column for each value head, and each of those has a matrix S of state. For each row:

        k = k / sqrt(sum(k * k) + epsilon)
        q = q / sqrt(sum(q * q) + epsilon) / sqrt(size of q)
        S = decay * S
        S = S + outer(k, strength * (v - k S))
        result = q S

    Neighbouring value heads share a key head, or with `tiled`, those that lie `key_heads` apart.
  }];
  let arguments = (ins Rows:$input, Rows:$decay, Rows:$strength, State:$state,
                       ConfinedAttr<I64Attr, [IntPositive]>:$key_heads, F32Attr:$epsilon,
                       UnitAttr:$tiled);
  let assemblyFormat = [{
    operands attr-dict `:` type($input) `,` type($decay) `,` type($strength) `,`
    qualified(type($state)) `->` type($result)
  }];
  let extraClassDeclaration = [{
    int64_t keyHeads() { return getKeyHeadsAttr().getInt(); }
    int64_t valueHeads() { return getState().getType().getHeads(); }
    int64_t keySize() { return getState().getType().getHeadSize() / valueSize(); }
    int64_t valueSize() { return Width(getResult()) / valueHeads(); }
  }];
}

def HadamardOp : UnaryOp<"hadamard", "The orthonormal Walsh-Hadamard transform of each block", []> {
  let description = [{
    Entry (i, j) of its matrix is (-1)^popcount(i & j) / sqrt(block), so it is its own inverse.
  }];
  let arguments = (ins Rows:$input, I64Attr:$block);
  let hasVerifier = 1;
}

#endif  // LATHE_IR_RECURRENT_TD
