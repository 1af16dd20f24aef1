#include "ir/simt/simt.h"

#include "ir/simt_dialect.cc.inc"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"
#include "runtime/devices/gpu_target.h"
#define GET_TYPEDEF_CLASSES
#include "ir/simt_types.cc.inc"
#define GET_OP_CLASSES
#include "ir/simt_ops.cc.inc"

namespace lathe::simt {
namespace {

bool IsAllowed(mlir::Type type) {
  return type.isInteger(1) || type.isInteger(32) || type.isF32() ||
         mlir::isa<SimtDialect>(type.getDialect());
}

bool IsAllowed(mlir::Operation* op) {
  using namespace mlir::arith;  // NOLINT(google-build-using-namespace)
  const auto whole = [](size_t words) { return words == 1 || words == 2 || words == 4; };
  return llvm::TypeSwitch<mlir::Operation*, bool>(op)
      .Case<LoadOp, SharedLoadOp, StoreOp, SharedStoreOp>(
          [&](auto access) { return whole(access.getWords().size()); })
      .Case([](SparseMultiplyOp product) {
        return product.getWords().size() == 13 && product.getSums().size() == 4;
      })
      .Case([](CmpIOp compare) {
        using enum CmpIPredicate;
        return llvm::is_contained({eq, slt, sle}, compare.getPredicate());
      })
      .Case([](CmpFOp compare) {
        using enum CmpFPredicate;
        return llvm::is_contained({OEQ, OLT, OLE}, compare.getPredicate());
      })
      .Case([](SelectOp select) { return select.getType().isIntOrFloat(); })
      .Case([](mlir::scf::IfOp branch) { return branch.getNumResults() == 0; })
      .Case<ConstantOp, AddIOp, SubIOp, MulIOp, DivUIOp, RemUIOp, ShLIOp, ShRUIOp, ShRSIOp, MinSIOp,
            MaxSIOp, AndIOp, OrIOp, XOrIOp, AddFOp, SubFOp, MulFOp, DivFOp, SIToFPOp, FPToSIOp,
            BitcastOp, mlir::scf::ForOp, mlir::scf::YieldOp>([](auto) { return true; })
      .Default([](mlir::Operation* other) { return mlir::isa<SimtDialect>(other->getDialect()); });
}

}  // namespace

void SimtDialect::initialize() {
  addTypes<PointerType, TileAType, TileBType, TileCType>();
  addOperations<
#define GET_OP_LIST
#include "ir/simt_ops.cc.inc"
      >();
}

mlir::LogicalResult KernelOp::verifyRegions() {
  if (getThreads() == 0 || getThreads() % 32 != 0 || getThreads() > kMaxGroupThreads ||
      getSharedBytes() > kMaxSharedBytes) {
    return emitOpError("needs a workgroup that not every device has");
  }
  const mlir::WalkResult result = getCode().walk([](mlir::Operation* op) -> mlir::WalkResult {
    const auto allowed = [](mlir::Type type) { return IsAllowed(type); };
    if (IsAllowed(op) && llvm::all_of(op->getResultTypes(), allowed)) return mlir::success();
    return op->emitOpError("is not among what a GPU emitter takes");
  });
  return mlir::failure(result.wasInterrupted());
}

}  // namespace lathe::simt
