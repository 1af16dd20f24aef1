// The graph dialect; ir/graph.td describes its types and ops.
#pragma once

#include "ir/formats/format.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace lathe::graph {

// The module's attribute that gives the longest sequence that the model was trained for.
inline constexpr llvm::StringLiteral kMaxContext = "graph.max_context";
// A block drafter's: a dictionary of `rows`, `mask_token` and `candidates`, as in Program::block.
inline constexpr llvm::StringLiteral kBlock = "graph.block";
// Likewise, the types of the weights that the host reads, by name.
inline constexpr llvm::StringLiteral kCodebooks = "graph.codebooks";

// tensor<?xWIDTHxf32>: one row per token of the step.
mlir::Type RowsType(mlir::MLIRContext* context, int64_t width);
// tensor<?xHEADSx?xf32>: per row and head, one score per position.
mlir::Type ScoresType(mlir::MLIRContext* context, int64_t heads);
// tensor<?xi32>
mlir::Type IndicesType(mlir::MLIRContext* context);

enum class CacheKind : uint8_t { kKeys, kValues, kState };

bool IsState(mlir::Type type);
bool IsRows(mlir::Type type);
bool IsScores(mlir::Type type);
bool IsIndices(mlir::Type type);
bool IsStreamed(mlir::Type type);

// The elements in one row of rows, of a weight or of a cache; the heads of scores.
int64_t Width(mlir::Type type);
inline int64_t Width(mlir::Value value) { return Width(value.getType()); }

// A result's row comes from the same row of the operands, so the op fits a matmul's prologue.
template <typename Op>
class RowLocal : public mlir::OpTrait::TraitBase<Op, RowLocal> {};  // NOLINT(bugprone-crtp-*)

// A result's element needs little of the operands, so the op fits an epilogue. The products may be
// only those operands for which KeepsColumns holds.
template <typename Op>
class ColumnLocal : public mlir::OpTrait::TraitBase<Op, ColumnLocal> {};  // NOLINT(bugprone-crtp-*)

}  // namespace lathe::graph

#include "ir/graph_dialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/graph_types.h.inc"
#define GET_OP_CLASSES
#include "ir/graph_ops.h.inc"

namespace lathe::graph {

// Whether the op only names a weight or a cache, and computes nothing in a step.
inline bool IsResource(mlir::Operation* op) { return mlir::isa<WeightOp, ConvertOp, CacheOp>(op); }

// Whether the host does it, so that it needs neither a kernel nor a device.
inline bool IsTask(mlir::Operation* op) {
  return mlir::isa<FetchOp, GuessOp, FeaturesOp, TapOp>(op);
}

// Whether the op stays within a row. A scale of scores does not.
inline bool IsRowOp(mlir::Operation* op) {
  return op->hasTrait<RowLocal>() && IsRows(op->getResult(0).getType());
}

// Whether a row op reads the operand at the columns that it makes, or at least in their own head or
// group, and not as a slice or a repetition does.
bool KeepsColumns(mlir::OpOperand& use);

// Whether the op is or holds an append of the wanted rows.
bool AppendsWanted(mlir::Operation* op);

// The tensor of the model's files that a weight is, or was converted from.
WeightOp StoredWeight(mlir::Value weight);

// A function's taps, in the order in which the host gets them.
llvm::SmallVector<TapOp> TapsOf(mlir::Block& body);

// Checks that the kernels of other dialects share.
mlir::LogicalResult VerifyConversion(mlir::Operation* op, WeightType from, WeightType to);
mlir::LogicalResult VerifyProducts(mlir::Operation* op, mlir::Type input, mlir::TypeRange weights,
                                   mlir::Value ids, mlir::TypeRange products);
mlir::LogicalResult VerifyHeads(mlir::Operation* op, mlir::Type rows, CacheType cache, bool keys);
mlir::LogicalResult VerifySinks(mlir::Operation* op, mlir::Value sinks, int64_t heads);

}  // namespace lathe::graph
