#include "ir/kernel.h"

#include "ir/kernel_dialect.cc.inc"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/RegionUtils.h"
#define GET_ATTRDEF_CLASSES
#include "ir/kernel_attrs.cc.inc"
#define GET_OP_CLASSES
#include "ir/kernel_ops.cc.inc"

namespace lathe::kernel {

using mlir::LogicalResult;

void KernelDialect::initialize() {
  addAttributes<ScheduleAttr>();
  addOperations<FusedMatmulOp, FusedRowsOp, AttentionOp, LatentAttentionOp, IndexerOp, YieldOp,
                DefineOp, CallOp>();
}

int64_t DeviceOf(mlir::Operation* op) {
  for (; op != nullptr; op = op->getParentOp()) {
    if (auto define = mlir::dyn_cast<DefineOp>(op)) return static_cast<int64_t>(define.getDevice());
    if (auto device = op->getAttrOfType<mlir::IntegerAttr>(kDevice)) return device.getInt();
  }
  return 0;
}

llvm::SmallVector<mlir::Value> UsedValues(mlir::Operation* op) {
  llvm::SetVector<mlir::Value> values(op->operand_begin(), op->operand_end());
  mlir::getUsedValuesDefinedAbove(op->getRegions(), values);
  return {values.begin(), values.end()};
}

LogicalResult ScheduleAttr::verify(llvm::function_ref<mlir::InFlightDiagnostic()> error,
                                   int64_t task_rows, int64_t task_columns, int64_t tile_rows,
                                   int64_t stream_rows) {
  if (task_rows < 1 || task_columns < 1 || tile_rows < 1 || stream_rows < 0) {
    return error() << "a schedule's sizes must be positive";
  }
  if (task_rows % tile_rows != 0) return error() << "a task must hold whole tiles";
  if (tile_rows > 1 && stream_rows > task_rows)
    return error() << "a task must hold all that streams";
  return mlir::success();
}

// A task has only some columns of the products, and only those of one slot.
static LogicalResult VerifyEpilogue(FusedMatmulOp matmul) {
  mlir::Block& epilogue = matmul.getEpilogue().front();
  const bool slots =
      mlir::cast<graph::WeightType>(matmul.getWeights()[0].getType()).getMatrices() > 1;
  llvm::DenseSet<mlir::Value> partial(epilogue.args_begin(), epilogue.args_end());
  for (mlir::Operation& op : epilogue.without_terminator()) {
    const bool chooses = mlir::isa<graph::ArgmaxOp>(op) && op.getNextNode() == &epilogue.back() &&
                         matmul.getNumResults() == 1;
    auto rope = mlir::dyn_cast<graph::RopeOp>(op);
    if ((!chooses && !op.hasTrait<graph::ColumnLocal>()) ||
        graph::IsScores(op.getResult(0).getType()) || (rope && rope.passing() > 0) ||
        (slots && (chooses || rope || mlir::isa<graph::AppendOp>(op)))) {
      return op.emitOpError("cannot be in an epilogue");
    }
    for (mlir::OpOperand& use : op.getOpOperands()) {
      if (!partial.contains(use.get())) continue;
      if (!chooses && !graph::KeepsColumns(use)) {
        return op.emitOpError("reads a product at other columns than those that it makes");
      }
      partial.insert(op.getResult(0));
    }
  }
  const mlir::ValueRange yielded = epilogue.back().getOperands();
  if (!yielded.empty() &&
      llvm::all_of(yielded, [&](mlir::Value v) { return partial.contains(v); })) {
    return mlir::success();
  }
  return epilogue.back().emitOpError("must yield only what comes from the products");
}

LogicalResult FusedMatmulOp::verifyRegions() {
  mlir::Block& prologue = getPrologue().front();
  mlir::Block& epilogue = getEpilogue().front();
  auto first = mlir::dyn_cast<YieldOp>(prologue.back());
  auto last = mlir::dyn_cast<YieldOp>(epilogue.back());
  if (prologue.getNumArguments() != 0 || !first || first.getNumOperands() == 0 ||
      !llvm::all_of(first.getOperandTypes(), graph::IsRows)) {
    return emitOpError("needs a prologue that takes nothing and yields the input rows");
  }
  llvm::SmallVector<mlir::Type> yielded(epilogue.back().getOperandTypes());
  llvm::append_range(yielded, kept().getTypes());
  if (!last || !llvm::equal(yielded, getResultTypes())) {
    return emitOpError("needs an epilogue that yields its results");
  }
  if (!kept().empty() && getIds()) return emitOpError("cannot both keep rows and have slots");
  for (mlir::Operation& op : prologue.without_terminator()) {
    if (!graph::IsRowOp(&op)) return op.emitOpError("cannot be in a prologue");
  }
  if (!llvm::all_of(epilogue.getArgumentTypes(), graph::IsRows)) {
    return emitOpError("needs an epilogue that takes rows");
  }
  return mlir::failure(
      failed(graph::VerifyProducts(*this, input().getType(), getWeights().getTypes(), getIds(),
                                   epilogue.getArgumentTypes())) ||
      failed(VerifyEpilogue(*this)));
}

LogicalResult FusedRowsOp::verifyRegions() {
  auto last = mlir::dyn_cast<YieldOp>(getBody()->back());
  if (getBody()->getNumArguments() != 0 || !last || getNumResults() == 0 ||
      !llvm::equal(last.getOperandTypes(), getResultTypes())) {
    return emitOpError("needs code that takes nothing and yields its results");
  }
  for (mlir::Operation& op : getBody()->without_terminator()) {
    if (!graph::IsRowOp(&op) && !mlir::isa<graph::AppendOp>(op)) {
      return op.emitOpError("cannot be in a kernel of rows");
    }
  }
  for (mlir::Value value : last.getOperands()) {
    if (graph::IsRows(value.getType()) || value.getParentBlock() == getBody()) continue;
    return last.emitOpError("can yield only the caches that it has appended to");
  }
  return mlir::success();
}

LogicalResult AttentionOp::verify() {
  const graph::CacheType keys = getKeys().getType();
  const graph::CacheType values = getValues().getType();
  if (keys.getHeads() != values.getHeads() || keys.getHeadSize() != values.getHeadSize()) {
    return emitOpError("needs keys and values of one shape");
  }
  if (keys.getElement() != values.getElement()) return emitOpError("needs caches of one type");
  if (!keys.keeps(getWindow()) || !values.keeps(getWindow())) {
    return emitOpError("looks further back than its caches keep");
  }
  if (failed(graph::VerifyHeads(*this, getType(), keys, true)) ||
      failed(graph::VerifyHeads(*this, getType(), values, false))) {
    return mlir::failure();
  }
  return graph::VerifySinks(*this, getSinks(), graph::Width(getType()) / keys.getHeadSize());
}

LogicalResult DefineOp::verifyRegions() {
  if (getBody()->getOperations().size() != 2 || !mlir::isa<YieldOp>(getBody()->back()) ||
      !llvm::equal(getBody()->back().getOperands(), core()->getResults())) {
    return emitOpError("must hold one op and yield its results");
  }
  if (graph::IsResource(core()) || graph::IsTask(core()) || mlir::isa<CallOp>(core()) ||
      core()->getNumResults() == 0) {
    return core()->emitOpError("cannot be a kernel");
  }
  if (!llvm::is_contained({"int8", "f16", "f32"}, getArithmetic().value_or("f32"))) {
    return emitOpError("needs an arithmetic of int8, f16 or f32");
  }
  return mlir::success();
}

LogicalResult CallOp::verifySymbolUses(mlir::SymbolTableCollection& symbols) {
  auto callee = symbols.lookupNearestSymbolFrom<DefineOp>(*this, getCalleeAttr());
  if (!callee) return emitOpError("names no kernel");
  if (!llvm::equal(callee.inputTypes(), getOperandTypes()) ||
      !llvm::equal(callee.outputTypes(), getResultTypes())) {
    return emitOpError("does not match the types of its kernel");
  }
  return mlir::success();
}

}  // namespace lathe::kernel
