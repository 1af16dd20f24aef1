#ifndef LATHE_IR_KERNEL_TD
#define LATHE_IR_KERNEL_TD

include "ir/graph.td"
include "mlir/IR/SymbolInterfaces.td"

def KernelDialect : Dialect {
  let name = "kernel";
  let summary = "What one launch computes, and how";
  let cppNamespace = "::lathe::kernel";
  let dependentDialects = ["::lathe::graph::GraphDialect"];
  let useDefaultAttributePrinterParser = 1;
}

def Schedule : AttrDef<KernelDialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How a kernel's work is divided";
  let description = [{
    A task covers `task_rows` rows and about `task_columns` columns. A matmul keeps the sums of
    `tile_rows` rows in registers, unless the launch has at most `stream_rows` rows, which go a few
    at a time straight over the packed weights.

    On a CPU, no schedule changes a result. On a GPU, tasks
    of one row split their sums among threads, and so round differently from tasks of many.
  }];
  let parameters = (ins "int64_t":$task_rows,
                        DefaultValuedParameter<"int64_t", "1">:$task_columns,
                        DefaultValuedParameter<"int64_t", "1">:$tile_rows,
                        DefaultValuedParameter<"int64_t", "0">:$stream_rows);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class KernelOp<string mnemonic, list<Trait> traits = []> : Op<KernelDialect, mnemonic, traits>;

def FusedMatmulOp : KernelOp<"matmul", [Pure, SingleBlock, AttrSizedOperandSegments]> {
  let summary = "A matmul with its neighbours";
  let description = [{
    The prologue yields the input, from ops that stay within a row. The epilogue takes one product
    per weight and yields the results, from ops that stay within a column or a head. A lone result
    may also be an argmax of those. Both regions may use outer values. `ids` and `exact` are as in
    graph.matmul.

    After the input, the prologue may yield rows to keep. They are the last results.
  }];
  let arguments = (ins Variadic<Weight>:$weights, Optional<Rows>:$ids, UnitAttr:$exact);
  let results = (outs Variadic<AnyTypeOf<[Rows, Cache, Indices]>>:$outputs);
  let regions = (region SizedRegion<1>:$prologue, SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $weights (`by` $ids^)? attr-dict `:` type($weights) (`by` type($ids)^)? `->` type($outputs)
    `prologue` $prologue `epilogue` $epilogue
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Value input() { return getPrologue().front().back().getOperand(0); }
    ::mlir::ValueRange kept() { return getPrologue().front().back().getOperands().drop_front(); }
  }];
}

def FusedRowsOp : KernelOp<"rows", [Pure, SingleBlock]> {
  let summary = "Ops within a row, and appends, that no matmul took";
  let results = (outs Variadic<AnyTypeOf<[Rows, Cache]>>:$outputs);
  let regions = (region SizedRegion<1>:$code);
  let assemblyFormat = "attr-dict `:` type($outputs) $code";
  let hasRegionVerifier = 1;
}

def AttentionOp : KernelOp<"attention", [Pure, AllTypesMatch<["queries", "result"]>]> {
  let summary = "Attention by blockwise softmax, with no score matrix; causal unless `ahead`";
  let arguments = (ins Rows:$queries, Cache:$keys, Cache:$values, Indices:$positions,
                       Optional<Weight>:$sinks, F32Attr:$scale,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "0">, [IntNonNegative]>:$window,
                       UnitAttr:$ahead);
  let results = (outs Rows:$result);
  let assemblyFormat = [{
    $queries `,` $keys `,` $values `,` $positions
    (`sinks` `(` $sinks^ `:` qualified(type($sinks)) `)`)?
    attr-dict `:` type($queries) `,` qualified(type($keys)) `,` qualified(type($values))
  }];
  let hasVerifier = 1;
}

def LatentAttentionOp : KernelOp<"latent_attention", [Pure, AllTypesMatch<["queries", "result"]>]> {
  let summary = "Causal attention in which all heads share one cached vector per position";
  let description = [{
    The whole vector is the key, and its start is the value. A head of `queries` meets that start,
    and a head of `rotary` the rest. With a `selection`, a row reads only what graph.keep would keep.
  }];
  let arguments = (ins Rows:$queries, Rows:$rotary, Cache:$cache, Indices:$positions,
                       Optional<Rows>:$selection, F32Attr:$scale);
  let results = (outs Rows:$result);
  let assemblyFormat = [{
    $queries `,` $rotary `,` $cache `,` $positions (`keep` `(` $selection^ `:` type($selection) `)`)?
    attr-dict `:` type($queries) `,` type($rotary) `,` qualified(type($cache))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t heads() {
      return (graph::Width(getQueries()) + graph::Width(getRotary())) / graph::Width(getCache());
    }
  }];
}

def IndexerOp : KernelOp<"indexer", [Pure]> {
  let summary = "graph.scores and graph.relevance, with no score for each head";
  let description = [{
    A row with at most `top_k` positions needs no scores and gets none. Nor does a row get any past
    its own position.
  }];
  let arguments = (ins Rows:$queries, Rows:$weights, Cache:$keys, Indices:$positions,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$top_k);
  let results = (outs Scores:$result);
  let assemblyFormat = [{
    operands attr-dict `:` type($queries) `,` type($weights) `,` qualified(type($keys)) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

def YieldOp : KernelOp<"yield", [Pure, Terminator,
                                 ParentOneOf<["FusedMatmulOp", "FusedRowsOp", "DefineOp"]>]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def DefineOp : KernelOp<"define", [IsolatedFromAbove, SingleBlock, Symbol]> {
  let summary = "A kernel: one op, fused or plain, over its arguments";
  let description = [{
    `workspace` is the number of bytes per row in which the kernel's stages pass data on. `device`
    is 0 for the CPU, and counts GPUs from 1. `arithmetic` is what the products' inputs are rounded
    to: "int8", "f16" on a matrix unit, or "f32". Without it, a CPU takes each format's fastest.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<Schedule>:$schedule,
                       OptionalAttr<StrAttr>:$arithmetic,
                       DefaultValuedAttr<I64Attr, "0">:$workspace,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "0">, [IntNonNegative]>:$device);
  let regions = (region SizedRegion<1>:$code);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $code";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Operation* core() { return &getBody()->front(); }
    ::mlir::TypeRange inputTypes() { return getBody()->getArgumentTypes(); }
    ::mlir::TypeRange outputTypes() { return core()->getResultTypes(); }
  }];
}

def CallOp : KernelOp<"call", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$outputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}

#endif  // LATHE_IR_KERNEL_TD
