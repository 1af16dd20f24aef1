#include "ir/plan.h"

#include "ir/plan_dialect.cc.inc"
#include "support/arithmetic.h"
#define GET_OP_CLASSES
#include "ir/plan_ops.cc.inc"

namespace lathe::plan {

using mlir::LogicalResult;

void PlanDialect::initialize() {
  addOperations<LoadOp, PhaseOp, BufferOp, PlanWeightOp, PlanCacheOp, PortOp, TransferOp,
                PlanFetchOp, PlanGuessOp, PlanFeaturesOp, PlanTapOp, LaunchOp>();
}

int64_t RowBytes(mlir::Type type) {
  const int64_t bytes = 4 * graph::Width(type);
  if (graph::IsScores(type)) return bytes;
  // Rows a large power of two apart would all fall into a few sets of the CPU's caches.
  return RoundUp(bytes, 64) + (bytes % 1024 == 0 ? 64 : 0);
}

int64_t PageBytes(graph::CacheType type) {
  const int64_t scale = type.getElement().isInteger() ? 4 : 0;
  const int64_t head = type.getHeadSize() * type.getElement().getIntOrFloatBitWidth() / 8 + scale;
  return (type.holdsState() ? 1 : kPagePositions) * type.getHeads() * head;
}

Pool PoolOf(graph::CacheType type) {
  return type.holdsState() ? Pool::kState : type.getWindow() > 0 ? Pool::kRing : Pool::kPages;
}

unsigned ChangedInput(kernel::DefineOp kernel, unsigned result) {
  mlir::Value cache = kernel.core()->getResult(result);
  while (auto made = mlir::dyn_cast<mlir::OpResult>(cache)) {
    mlir::Operation* op = made.getOwner();
    cache = op->getNumRegions() > 0
                ? op->getRegions().back().front().back().getOperand(made.getResultNumber())
                : *llvm::find_if(op->getOperands(),
                                 [&](mlir::Value v) { return v.getType() == made.getType(); });
  }
  return mlir::cast<mlir::BlockArgument>(cache).getArgNumber();
}

llvm::SmallVector<mlir::Type> OutputTypes(kernel::DefineOp kernel) {
  auto types = llvm::filter_to_vector(
      kernel.outputTypes(), [](mlir::Type type) { return !mlir::isa<graph::CacheType>(type); });
  const auto floats = CeilDiv(static_cast<int64_t>(kernel.getWorkspace()), 4);
  if (floats > 0) types.push_back(graph::RowsType(kernel.getContext(), floats));
  return types;
}

LogicalResult LoadOp::verify() {
  if (getStored().Streamed(false) != getLoaded().Streamed(false) && getLoaded().getPanel() == 0) {
    return emitOpError("must pack what it converts");
  }
  return graph::VerifyConversion(*this, getStored(), getLoaded());
}

// A buffer lives from its definition to its last use, and may share bytes with no other live one.
LogicalResult PhaseOp::verifyRegions() {
  const auto begin = [](BufferOp buffer) { return static_cast<int64_t>(buffer.getOffset()); };
  const auto end = [&](BufferOp buffer) { return begin(buffer) + RowBytes(buffer.getType()); };
  llvm::SmallVector<BufferOp> live;
  for (BufferOp buffer : getOps<BufferOp>()) {
    const bool scores = graph::IsScores(buffer.getType());
    if (std::cmp_greater(end(buffer), scores ? getScoreBytes() : getRowBytes())) {
      return buffer.emitOpError("ends past its arena");
    }
    llvm::erase_if(live, [&](BufferOp other) {
      return llvm::all_of(other->getUsers(),
                          [&](mlir::Operation* user) { return user->isBeforeInBlock(buffer); });
    });
    for (BufferOp other : live) {
      if (graph::IsScores(other.getType()) == scores && begin(other) < end(buffer) &&
          begin(buffer) < end(other)) {
        return buffer.emitOpError("overlaps a buffer that is still in use");
      }
    }
    live.push_back(buffer);
  }
  return mlir::success();
}

LogicalResult PlanWeightOp::verifySymbolUses(mlir::SymbolTableCollection& symbols) {
  auto load = symbols.lookupNearestSymbolFrom<LoadOp>(*this, getLoadAttr());
  if (!load || load.getLoaded() != getType()) return emitOpError("names no load of its type");
  return mlir::success();
}

LogicalResult PortOp::verify() {
  const bool known =
      graph::IsRows(getType())
          ? getName() == "logits"
          : llvm::is_contained({"tokens", "positions", "wanted", "choices"}, getName());
  return known ? mlir::success() : emitOpError("names no port of its type");
}

LogicalResult LaunchOp::verifySymbolUses(mlir::SymbolTableCollection& symbols) {
  auto callee = symbols.lookupNearestSymbolFrom<kernel::DefineOp>(*this, getCalleeAttr());
  if (!callee) return emitOpError("names no kernel");
  if (!llvm::equal(callee.inputTypes(), getInputs().getTypes()) ||
      !llvm::equal(OutputTypes(callee), getOutputs().getTypes())) {
    return emitOpError("does not match the types of its kernel");
  }
  for (auto weight : llvm::map_range(
           getInputs(), [](mlir::Value input) { return input.getDefiningOp<PlanWeightOp>(); })) {
    auto load =
        weight ? symbols.lookupNearestSymbolFrom<LoadOp>(*this, weight.getLoadAttr()) : nullptr;
    if (load && load.getDevice() != callee.getDevice()) {
      return emitOpError("reads a weight that lies on another device");
    }
  }
  return mlir::success();
}

}  // namespace lathe::plan
