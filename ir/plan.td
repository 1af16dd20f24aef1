#ifndef LATHE_IR_PLAN_TD
#define LATHE_IR_PLAN_TD

include "ir/kernel.td"

def PlanDialect : Dialect {
  let name = "plan";
  let summary = "What the runtime does: loads, buffers at fixed offsets, launches in order";
  let cppNamespace = "::lathe::plan";
  let dependentDialects = ["::lathe::kernel::KernelDialect"];
}

class PlanOp<string mnemonic, list<Trait> traits = []> : Op<PlanDialect, mnemonic, traits>;
class StepOp<string mnemonic, list<Trait> traits = []>
    : PlanOp<mnemonic, traits#[HasParent<"PhaseOp">]>;

defvar ByteCount = ConfinedAttr<I64Attr, [IntNonNegative]>;
defvar WeightTypeAttr = TypeAttrOf<Weight>;

def LoadOp : PlanOp<"load", [Symbol]> {
  let summary = "Turns a tensor of the model's files into a weight on one device, once";
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$source, WeightTypeAttr:$stored,
      WeightTypeAttr:$loaded, DefaultValuedAttr<I64Attr, "0">:$device);
  let assemblyFormat = "$sym_name `from` $source attr-dict `:` $stored `to` $loaded";
  let hasVerifier = 1;
}

def PhaseOp : PlanOp<"phase", [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "One kind of step, with the sizes of its two arenas";
  let arguments = (ins SymbolNameAttr:$sym_name, ByteCount:$row_bytes, ByteCount:$score_bytes);
  let regions = (region SizedRegion<1>:$steps);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $steps";
  let hasRegionVerifier = 1;
}

def BufferOp : StepOp<"buffer"> {
  let summary = "A part of an arena, in bytes per row; for scores, per row and position";
  let arguments = (ins ByteCount:$offset);
  let results = (outs AnyTypeOf<[Rows, Scores]>:$result);
  let assemblyFormat = "`at` $offset attr-dict `:` type($result)";
}

def PlanWeightOp : StepOp<"weight", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$load);
  let results = (outs Weight:$result);
  let assemblyFormat = "$load attr-dict `:` qualified(type($result))";
}

def PlanCacheOp : StepOp<"cache"> {
  let summary = "A cache, by its offset in every page of its kind on its users' device";
  let arguments = (ins StrAttr:$name, ByteCount:$offset);
  let results = (outs Cache:$result);
  let assemblyFormat = "$name `at` $offset attr-dict `:` qualified(type($result))";
}

def PortOp : StepOp<"port"> {
  let summary = "What the runtime gives or takes: tokens, positions, wanted, logits or choices";
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyTypeOf<[Indices, Rows]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def TransferOp : StepOp<"transfer"> {
  let summary = "Copies a buffer to the same place on the device of the next launch";
  let arguments = (ins Rows:$buffer, ByteCount:$from_device);
  let assemblyFormat = "$buffer `from` $from_device attr-dict `:` type($buffer)";
}

def PlanFetchOp : StepOp<"fetch"> {
  let summary = "Starts to read the experts that the next launches with `wave` need";
  let arguments = (ins Rows:$ids, ByteCount:$number);
  let assemblyFormat = "$number `of` $ids attr-dict `:` type($ids)";
}

def PlanGuessOp : StepOp<"guess"> {
  let summary = "Tells the runtime which ids a later fetch will probably get";
  let arguments = (ins Rows:$ids, ByteCount:$fetch, UnitAttr:$two_step);
  let assemblyFormat = "$ids `for` $fetch attr-dict `:` type($ids)";
}

def PlanFeaturesOp : StepOp<"features"> {
  let summary = "Before any launch, the host fills the buffer on each device that reads it";
  let arguments = (ins Rows:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def PlanTapOp : StepOp<"tap"> {
  let summary = "After all launches, the host reads the buffer on this device";
  let arguments = (ins Rows:$buffer, ByteCount:$from_device);
  let assemblyFormat = "$buffer `from` $from_device attr-dict `:` type($buffer)";
}

def LaunchOp : StepOp<"launch", [AttrSizedOperandSegments,
                                 DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel over all rows, or over those that want logits";
  let description =
      [{
    The outputs are the kernel's results, less the caches, which change in place; then its
    workspace, if it has one.

    Neighbouring launches with `wave` are a loop, which runs once for each wave of the last fetch.
    One with `look_ahead` serves only guesses, of that many steps or more.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
      Variadic<AnyType>:$outputs, UnitAttr:$wanted, UnitAttr:$wave,
      OptionalAttr<ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<2>]>>:$look_ahead);
  let assemblyFormat =
      [{
    $callee (`wanted` $wanted^)? `(` $inputs `)` `into` `(` $outputs `)` attr-dict `:`
    functional-type($inputs, $outputs)
  }];
}

#endif  // LATHE_IR_PLAN_TD
