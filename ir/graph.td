#ifndef LATHE_IR_GRAPH_TD
#define LATHE_IR_GRAPH_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def GraphDialect : Dialect {
  let name = "graph";
  let summary = "A model as tensors by value, over any number of rows";
  let cppNamespace = "::lathe::graph";
  let useDefaultTypePrinterParser = 1;
}

//===- Types --------------------------------------------------------------------------------===//

def Weight : TypeDef<GraphDialect, "Weight"> {
  let mnemonic = "weight";
  let summary = "a weight";
  let description = [{
    `!graph.weight<8192x2048, q4_k>` is laid out as in the model's file. With `, panel = 16` it is
    packed: the same bits, with 16 rows interleaved word by word. `!graph.weight<8x768x2048, q4_k>`
    is a stack of 8 matrices of 768 rows, each laid out as if it stood alone. With
    `, streamed` they lie apart: a kernel gets a table of their addresses, and leaves out the slots
    whose address is null.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$width, StringRefParameter<>:$formatName,
                        "int64_t":$panel, "int64_t":$matrices, "bool":$streamed);
  let builders = [
    TypeBuilder<(ins "int64_t":$rows, "int64_t":$width, "::llvm::StringRef":$format,
                     "int64_t":$panel, "int64_t":$matrices),
                [{ return $_get($_ctxt, rows, width, format, panel, matrices, false); }]>
  ];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    const Format& format() const { return *FindFormat(getFormatName()); }
    WeightType With(::llvm::StringRef name, int64_t panel) const {
      return get(getContext(), getRows(), getWidth(), name, panel, getMatrices(), getStreamed());
    }
    WeightType Streamed(bool streamed) const {
      return get(getContext(), getRows(), getWidth(), getFormatName(), getPanel(), getMatrices(),
                 streamed);
    }
  }];
}

def Cache : TypeDef<GraphDialect, "Cache"> {
  let mnemonic = "cache";
  let summary = "a cache";
  let description = [{
    `!graph.cache<keys, 8x64xf16>` holds one layer's keys, 8 heads of 64, for all sequences.
    With `, window = 512` it keeps only that many positions, up to each row's own.

    `!graph.cache<state, 16x4096xf32>` holds that many floats for each sequence, whatever its
    length. They start as zeros. One op takes the state, and gives the next one as a result.
  }];
  let parameters = (ins "::lathe::graph::CacheKind":$kind, "int64_t":$heads, "int64_t":$headSize,
                        "::mlir::Type":$element, "int64_t":$window);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool holdsKeys() const { return getKind() == CacheKind::kKeys; }
    bool holdsValues() const { return getKind() == CacheKind::kValues; }
    bool holdsState() const { return getKind() == CacheKind::kState; }
    // Whether it holds all that a mask with this window lets through.
    bool keeps(uint64_t window) const {
      return getWindow() == 0 || (window != 0 && std::cmp_less_equal(window, getWindow()));
    }
  }];
}

def State : Type<CPred<"::lathe::graph::IsState($_self)">, "a cache of state",
                 "::lathe::graph::CacheType">;
def Rows : Type<CPred<"::lathe::graph::IsRows($_self)">, "rows such as tensor<?x64xf32>">;
def Scores : Type<CPred<"::lathe::graph::IsScores($_self)">, "scores such as tensor<?x8x?xf32>">;
def Indices : Type<CPred<"::lathe::graph::IsIndices($_self)">, "tensor<?xi32>">,
              BuildableType<"::lathe::graph::IndicesType($_builder.getContext())">;

//===- Ops ----------------------------------------------------------------------------------===//

def ColumnLocal : NativeOpTrait<"ColumnLocal"> { let cppNamespace = "::lathe::graph"; }
def RowLocal : NativeOpTrait<"RowLocal"> { let cppNamespace = "::lathe::graph"; }

class GraphOp<string mnemonic, list<Trait> traits = []>
    : Op<GraphDialect, mnemonic, traits # [Pure]>;

def WeightOp : GraphOp<"weight"> {
  let summary = "A tensor of the model's files, by name";
  let arguments = (ins StrAttr:$name);
  let results = (outs Weight:$result);
  let assemblyFormat = "$name attr-dict `:` qualified(type($result))";
}

def ConvertOp : GraphOp<"convert"> {
  let summary = "The same weight in another format or layout, computed once, at load";
  let arguments = (ins Weight:$input);
  let results = (outs Weight:$result);
  let assemblyFormat =
      "$input attr-dict `:` qualified(type($input)) `to` qualified(type($result))";
  let hasVerifier = 1;
}

def CacheOp : GraphOp<"cache"> {
  let summary = "A cache as it is before the step";
  let arguments = (ins StrAttr:$name);
  let results = (outs Cache:$result);
  let assemblyFormat = "$name attr-dict `:` qualified(type($result))";
}

def EmbedOp : GraphOp<"embed"> {
  let summary = "Each token's row of a table";
  let arguments = (ins Weight:$table, Indices:$tokens);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` qualified(type($table)) `->` type($result)";
  let hasVerifier = 1;
}

def FeaturesOp : GraphOp<"features"> {
  let summary = "The rows that the host gives beside the tokens; a function has at most one";
  let results = (outs Rows:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def TapOp : Op<GraphDialect, "tap"> {
  let summary = "Gives the host these rows, for every row of the step";
  let description = "The host gets a row's taps side by side, in the order of their numbers.";
  let arguments = (ins Rows:$input, ConfinedAttr<I64Attr, [IntNonNegative]>:$number);
  let assemblyFormat = "$number `of` $input attr-dict `:` type($input)";
}

def MatmulOp : GraphOp<"matmul", [AttrSizedOperandSegments]> {
  let summary = "The input times the transpose of each weight";
  let description = [{
    With stacks of matrices, a row has k slots, and a product holds theirs side by side. Slot s takes
    the matrix that `ids` names, or without `ids` matrix s. Its input is the whole row, or, if that
    is k times as wide as the weights, its own part. An `exact` matmul rounds neither its input nor
    its weights.
  }];
  let arguments = (ins Rows:$input, Variadic<Weight>:$weights, Optional<Rows>:$ids,
                       UnitAttr:$exact);
  let results = (outs Variadic<Rows>:$products);
  let builders = [
    OpBuilder<(ins "::mlir::TypeRange":$products, "::mlir::Value":$input,
                   "::mlir::ValueRange":$weights),
              [{ build($_builder, $_state, products, input, weights, ::mlir::Value()); }]>
  ];
  let assemblyFormat = [{
    $input `,` $weights (`by` $ids^)? attr-dict `:` type($input) `,` type($weights)
    (`by` type($ids)^)? `->` type($products)
  }];
  let hasVerifier = 1;
}

class UnaryOp<string mnemonic, string what, list<Trait> traits = [RowLocal, ColumnLocal]>
    : GraphOp<mnemonic, traits # [AllTypesMatch<["input", "result"]>]> {
  let summary = what;
  let arguments = (ins Rows:$input);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($result)";
}

def SiluOp : UnaryOp<"silu", "x / (1 + exp(-x))">;
def GeluOp : UnaryOp<"gelu", "GELU, in its form with tanh">;
def SigmoidOp : UnaryOp<"sigmoid", "1 / (1 + exp(-x))">;
def TanhOp : UnaryOp<"tanh", "The hyperbolic tangent">;
def ExpOp : UnaryOp<"exp", "exp(x), which is 0 below -87 and grows no more above 88">;
def SoftplusOp : UnaryOp<"softplus", "log(1 + exp(x))">;
def CosOp : UnaryOp<"cos", "The cosine, accurate at any angle that a position gives">;
def SinOp : UnaryOp<"sin", "The sine, accurate at any angle that a position gives">;

def ScaleOp : UnaryOp<"scale", "Multiplies by a constant"> {
  let arguments = (ins AnyTypeOf<[Rows, Scores]>:$input, F32Attr:$factor);
  let results = (outs AnyTypeOf<[Rows, Scores]>:$result);
  let assemblyFormat = "$input `by` $factor attr-dict `:` type($result)";
  let hasFolder = 1;
}

def ShiftOp : UnaryOp<"shift", "Adds a constant"> {
  let arguments = (ins Rows:$input, F32Attr:$amount);
  let assemblyFormat = "$input `by` $amount attr-dict `:` type($result)";
}

def ClampOp : UnaryOp<"clamp", "The nearest number between two bounds; NaN stays"> {
  let arguments = (ins Rows:$input, F32Attr:$low, F32Attr:$high);
  let hasVerifier = 1;
}

// The number of equal runs of columns that an op treats one by one, such as heads.
defvar Groups = ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>;
defvar Columns = ConfinedAttr<DefaultValuedAttr<I64Attr, "0">, [IntNonNegative]>;

def RmsNormOp : UnaryOp<"rms_norm", "x / sqrt(mean(x * x) + epsilon), in each group", [RowLocal]> {
  let arguments = (ins Rows:$input, F32Attr:$epsilon, Groups:$groups);
  let hasVerifier = 1;
}

def CenterOp : UnaryOp<"center", "x - mean(x), in each row", [RowLocal]>;

def BroadcastOp : GraphOp<"broadcast", [RowLocal, ColumnLocal]> {
  let summary = "A weight of one row, in every row";
  let arguments = (ins Weight:$input);
  let results = (outs Rows:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input)) `->` type($result)";
  let hasVerifier = 1;
}

def SliceOp : GraphOp<"slice", [RowLocal]> {
  let summary = "Of each group, as many columns from `offset` on as the result has room for";
  let arguments = (ins Rows:$input, Columns:$offset, Groups:$groups);
  let results = (outs Rows:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def ConcatOp : GraphOp<"concat", [RowLocal]> {
  let summary = "Each group of the left operand, followed by the same group of the right one";
  let arguments = (ins Rows:$lhs, Rows:$rhs, Groups:$groups);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)";
  let hasVerifier = 1;
}

def TakeRowsOp : UnaryOp<"take_rows", "The rows that the indices name", []> {
  let arguments = (ins Rows:$input, Indices:$indices);
}

class BinaryOp<string mnemonic, string what, list<Trait> traits = [RowLocal, ColumnLocal]>
    : GraphOp<mnemonic, traits # [AllTypesMatch<["lhs", "result"]>]> {
  let summary = what # "; a weight applies to every row, and a narrower operand repeats along it";
  let arguments = (ins Rows:$lhs, AnyTypeOf<[Rows, Weight]>:$rhs);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($lhs) `,` type($rhs)";
  let hasVerifier = 1;
}

def AddOp : BinaryOp<"add", "Elementwise sum">;
def MulOp : BinaryOp<"mul", "Elementwise product">;
def TakeColumnsOp : BinaryOp<"take_columns", "The columns that the right operand names", [RowLocal]>;

def AnglesOp : GraphOp<"angles", [RowLocal]> {
  let summary = "Each row's position times each frequency";
  let arguments = (ins Indices:$positions, DenseF32ArrayAttr:$frequencies);
  let results = (outs Rows:$result);
  let assemblyFormat = "$positions `by` $frequencies attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def RopeOp : GraphOp<"rope", [RowLocal, ColumnLocal, AllTypesMatch<["input", "result"]>,
                              AllTypesMatch<["cos", "sin"]>]> {
  let summary = "x * cos + partner(x) * sin, in each head";
  let description = [{
    A head is `before` columns that pass unchanged, as many that turn as `cos` has, and `after` more
    that pass. An element's partner is its neighbour with `adjacent`, and otherwise lies in the other
    half of those that turn. The first of each pair has the negated angle.
  }];
  let arguments = (ins Rows:$input, Rows:$cos, Rows:$sin, UnitAttr:$adjacent, Columns:$before,
                       Columns:$after);
  let results = (outs Rows:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($cos)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t passing() { return static_cast<int64_t>(getBefore() + getAfter()); }
    int64_t headSize() { return Width(getCos()) + passing(); }
  }];
}

def AppendOp : GraphOp<"append", [ColumnLocal, AllTypesMatch<["cache", "result"]>]> {
  let summary = "The cache with each row stored in its sequence, at its position";
  let description = [{
    With `wanted` it stores only the rows that want logits, over what an earlier append has put at
    their positions. A sequence's wanted rows are then a block: see ir/block.td.
  }];
  let arguments = (ins Rows:$input, Cache:$cache, Indices:$positions, UnitAttr:$wanted);
  let results = (outs Cache:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` qualified(type($cache))";
  let hasVerifier = 1;
}

def ArgmaxOp : GraphOp<"argmax"> {
  let summary = "Where each row's first largest value lies, or -1 if any value is not finite";
  let arguments = (ins Rows:$input);
  let results = (outs Indices:$result);
  let assemblyFormat = "operands attr-dict `:` type($input)";
}

def ScoresOp : GraphOp<"scores"> {
  let summary = "Each query head times its sequence's keys; zero where the cache holds none";
  let arguments = (ins Rows:$queries, Cache:$keys, Indices:$positions, UnitAttr:$ahead);
  let results = (outs Scores:$result);
  let assemblyFormat =
      "operands attr-dict `:` type($queries) `,` qualified(type($keys)) `->` type($result)";
  let hasVerifier = 1;
}

def MaskOp : GraphOp<"mask", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Minus infinity past the row's position, and before its window unless that is 0";
  let description = [{
    With `ahead`, here and on the scores and the mix, a row also sees its sequence's later rows.
  }];
  let arguments = (ins Scores:$input, Indices:$positions,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "0">, [IntNonNegative]>:$window,
                       UnitAttr:$ahead);
  let results = (outs Scores:$result);
  let assemblyFormat = "operands attr-dict `:` type($result)";
}

def SoftmaxOp : UnaryOp<"softmax", "Softmax over positions", []> {
  let description = [{
    `sinks` holds one more score for each head, which takes its share and has no position.
  }];
  let arguments = (ins Scores:$input, Optional<Weight>:$sinks);
  let results = (outs Scores:$result);
  let assemblyFormat = [{
    $input (`sinks` `(` $sinks^ `:` qualified(type($sinks)) `)`)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def MixOp : GraphOp<"mix"> {
  let summary = "Each head's shares times its sequence's values, where the cache holds them";
  let arguments = (ins Scores:$shares, Cache:$values, Indices:$positions, UnitAttr:$ahead);
  let results = (outs Rows:$result);
  let assemblyFormat =
      "operands attr-dict `:` type($shares) `,` qualified(type($values)) `->` type($result)";
  let hasVerifier = 1;
}

#endif  // LATHE_IR_GRAPH_TD
