include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def SimtDialect : Dialect {
  let name = "simt";
  let summary = "A GPU kernel as the code of one thread: what every GPU emitter takes";
  let description = [{
    Values are scalars: i1, i32, f32, pointers and matrix tiles. So a device needs no 8, 16 or 64-bit
    type, and nothing but the matrix unit's ops knows how wide a subgroup is. Beside this dialect's ops, a
    kernel holds only these:

    - `arith`: constant; addi, subi, muli, divui, remui, shli, shrui, shrsi, minsi, maxsi on i32;
      andi, ori, xori on i32 and i1; cmpi eq, slt, sle; cmpf oeq, olt, ole; select of i1, i32 and
      f32; addf, subf, mulf, divf; sitofp, fptosi, and bitcast between i32 and f32.
    - `scf.for` over i32, signed, which may carry i32, f32 and tiles; `scf.if` with no results.

    Float arithmetic is never reassociated or contracted, and infinities and NaN must behave as in
    IEEE 754. Denormals may be flushed, and division and square root may be off by a few ulp.
  }];
  let cppNamespace = "::lathe::simt";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
}

class SimtType<string name, string word, string what> : TypeDef<SimtDialect, name> {
  let mnemonic = word;
  let summary = what;
}

def Pointer : SimtType<"Pointer", "pointer", "a 64-bit address in the device's memory">;

// Their sizes are those of the target's matrix unit.
def TileA : SimtType<"TileA", "tile_a", "a subgroup's m x k matrix of f16">;
def TileB : SimtType<"TileB", "tile_b", "a subgroup's k x n matrix of f16">;
def TileC : SimtType<"TileC", "tile_c", "a subgroup's m x n matrix of f32">;

class SimtOp<string mnemonic, string what, list<Trait> traits = []>
    : Op<SimtDialect, mnemonic, traits> {
  let summary = what;
  let assemblyFormat = "operands attr-dict";
}

def KernelOp : SimtOp<"kernel", "An entry point",
                      [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let description = [{
    Each argument is passed as 64 bits, and is a pointer or, in the low half, an i32. A workgroup has
    `threads` threads, a multiple of 32, and `shared_bytes` of shared memory, which starts undefined.
    A launch never loads global memory that it also stores.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I64Attr:$threads, I64Attr:$shared_bytes);
  let regions = (region SizedRegion<1>:$code);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $code";
  let hasRegionVerifier = 1;
}

class IdOp<string mnemonic, string what> : SimtOp<mnemonic, what, [Pure]> {
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def ThreadIdOp : IdOp<"thread_id", "The thread's number in its workgroup">;
def GroupIdOp : IdOp<"group_id", "The workgroup's number in its dispatch">;
def SubgroupIdOp : IdOp<"subgroup_id", "The subgroup's number in its workgroup; for tile ops only">;

def BarrierOp : SimtOp<"barrier", "Waits for the workgroup, and for its stores to shared memory"> {
  let assemblyFormat = "attr-dict";
}

//===- Global memory. Every access is aligned to its whole size. ----------------------------===//

def AdvanceOp : SimtOp<"advance", "base + index * stride bytes, signed, in 64 bits", [Pure]> {
  let arguments = (ins Pointer:$base, I32:$index, I32Attr:$stride);
  let results = (outs Pointer:$result);
  let assemblyFormat = "$base `,` $index `by` $stride attr-dict";
}

def LoadOp : SimtOp<"load", "One, two or four words", [NoMemoryEffect]> {
  let arguments = (ins Pointer:$address);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = "$address attr-dict `:` type($words)";
}

def LoadHalfOp : SimtOp<"load_half", "16 bits, zero extended", [NoMemoryEffect]> {
  let arguments = (ins Pointer:$address);
  let results = (outs I32:$result);
}

def LoadPointerOp : SimtOp<"load_pointer", "An address", [NoMemoryEffect]> {
  let arguments = (ins Pointer:$address);
  let results = (outs Pointer:$result);
}

def StoreOp : SimtOp<"store", "One, two or four words"> {
  let arguments = (ins Pointer:$address, Variadic<I32>:$words);
  let assemblyFormat = "$address `,` $words attr-dict";
}

def StoreHalfOp : SimtOp<"store_half", "The low 16 bits; any thread may store the word's others"> {
  let arguments = (ins Pointer:$address, I32:$bits);
}

//===- Shared memory, by byte offset, aligned likewise. -------------------------------------===//

def SharedLoadOp : SimtOp<"shared_load", "One, two or four words", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins I32:$offset);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = "$offset attr-dict `:` type($words)";
}

def SharedStoreOp : SimtOp<"shared_store", "One, two or four words"> {
  let arguments = (ins I32:$offset, Variadic<I32>:$words);
  let assemblyFormat = "$offset `,` $words attr-dict";
}

def CopyAsyncOp : SimtOp<"copy_async", "Starts to copy 16 bytes from global to shared memory"> {
  let arguments = (ins I32:$offset, Pointer:$address);
}

def WaitCopiesOp : SimtOp<"wait_copies", "Waits for all the copies that this thread has started"> {
  let assemblyFormat = "attr-dict";
}

//===- Arithmetic ---------------------------------------------------------------------------===//

def DotOp : SimtOp<"dot", "sum + the dot product of four signed bytes in a and in b", [Pure]> {
  let arguments = (ins I32:$a, I32:$b, I32:$sum);
  let results = (outs I32:$result);
}

def FmaOp : SimtOp<"fma", "a * b + c, fused if the device can", [Pure]> {
  let arguments = (ins F32:$a, F32:$b, F32:$c);
  let results = (outs F32:$result);
}

def SqrtOp : SimtOp<"sqrt", "The square root", [Pure]> {
  let arguments = (ins F32:$x);
  let results = (outs F32:$result);
}

def UnpackHalfOp : SimtOp<"unpack_half", "The f16 in the low 16 bits, subnormals too", [Pure]> {
  let arguments = (ins I32:$bits);
  let results = (outs F32:$result);
}

def PackHalvesOp : SimtOp<"pack_halves", "Two values in f16's range, or NaN, rounded", [Pure]> {
  let arguments = (ins F32:$low, F32:$high);
  let results = (outs I32:$result);
}

def LookupOp : SimtOp<"lookup", "An entry of a constant table", [NoMemoryEffect]> {
  let arguments = (ins DenseI32ArrayAttr:$table, I32:$index);
  let results = (outs I32:$result);
  let assemblyFormat = "$table `at` $index attr-dict";
}

//===- The matrix unit. All threads of a subgroup run these with the same operands. ---------===//

def TileZeroOp : SimtOp<"tile_zero", "Zeros", [Pure]> {
  let results = (outs TileC:$result);
  let assemblyFormat = "attr-dict";
}

def TileLoadOp : SimtOp<"tile_load", "A tile from shared memory", [MemoryEffects<[MemRead]>]> {
  let description = [{
    Rows lie `stride` bytes apart, or with `transposed`, which only a B tile has, columns do. The
    offset and the stride are multiples of 16.
  }];
  let arguments = (ins I32:$offset, I32Attr:$stride, UnitAttr:$transposed);
  let results = (outs AnyTypeOf<[TileA, TileB]>:$result);
  let assemblyFormat = "$offset attr-dict `:` qualified(type($result))";
}

def TileMultiplyOp : SimtOp<"tile_multiply", "a * b + c, summed in any fixed order"> {
  let arguments = (ins TileA:$a, TileB:$b, TileC:$c);
  let results = (outs TileC:$result);
}

def SparseMultiplyOp : SimtOp<"sparse_multiply", "a * b + c in signed bytes, with a sparse a"> {
  let description = [{
    Only for targets with sparse tensor cores. The matrices are 16 x 64, 64 x 8 and 16 x 8, and each
    thread has the words of them that PTX's mma.sp.m16n8k64 gives it: four of a, four of b, four of c,
    and one of the masks, which are in order.
  }];
  let arguments = (ins Variadic<I32>:$words);
  let results = (outs Variadic<I32>:$sums);
  let assemblyFormat = "$words attr-dict `:` type($sums)";
}

def TileStoreOp : SimtOp<"tile_store", "To shared memory, rows `stride` bytes apart"> {
  let arguments = (ins I32:$offset, TileC:$tile, I32Attr:$stride);
}
