#include "codegen/argmax.h"
#include "codegen/cpu/dot.h"
#include "codegen/cpu/kernels.h"
#include "codegen/outputs.h"
#include "codegen/passes.h"
#include "codegen/slots.h"
#include "ir/decisions.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_SCHEDULECPU
#include "codegen/passes.h.inc"

namespace {

using cpu::Dot;

// Many rows make unpacking a panel negligible, but a narrow matrix needs fewer to feed many cores.
int64_t PrefillTaskRows(kernel::FusedMatmulOp matmul) {
  const graph::WeightType type = emit::WeightTypeOf(matmul, 0);
  // A stack's task gathers its rows, which must then stay in the L2 cache.
  const int64_t columns = type.getMatrices() > 1 ? 0 : type.getRows();
  return columns >= 8192 ? 512 : columns >= 2048 ? 256 : 128;
}

// For plain kernels.
constexpr int kTaskRows = 16;
// Two cache lines of each output row, and still many tasks for a narrow matrix.
constexpr int kTaskColumns = 32;
// Each thread has scratch for a whole task.
constexpr int kMostTaskRows = 1024;
constexpr int kMostTaskColumns = 4096;

struct ScheduleCpu : impl::ScheduleCpuBase<ScheduleCpu> {
  using Base::Base;

  void runOnOperation() override {
    target_ = cpu::FindTarget(target.getValue());
    if (target_ == nullptr) {
      getOperation().emitError() << "there is no CPU target " << target;
      return signalPassFailure();
    }
    const mlir::SymbolTable symbols(getOperation());
    const auto schedule = [&](kernel::CallOp call) -> mlir::WalkResult {
      auto define = symbols.lookup<kernel::DefineOp>(call.getCallee());
      if (define.getDevice() != 0) return mlir::success();
      const bool decode = call->getParentOfType<mlir::func::FuncOp>().getName() != "prefill";
      if (!define.getSchedule()) define.setScheduleAttr(Choose(define.core(), decode));
      define.setWorkspace(WorkspaceBytes(define.core(), decode));
      return Check(define);
    };
    if (getOperation().walk(schedule).wasInterrupted()) return signalPassFailure();
    for (const auto& [format, shape] : dots_) {
      Record(getOperation(),
             {format + " matmuls",
              Cat(shape.arithmetic, " inputs, tiles of ", shape.tile_rows, " rows by ",
                  target_->panel(), " columns"),
              Cat("the fastest arithmetic that ", target_->name, " has for this format, and as ",
                  "many sums as its ", target_->registers, " registers hold")});
    }
  }

  kernel::ScheduleAttr Choose(mlir::Operation* core, bool decode) {
    const auto schedule = [&](int64_t rows, int64_t columns = 1, int64_t tile = 1,
                              int64_t stream = 0) {
      return kernel::ScheduleAttr::get(&getContext(), rows, columns, tile, stream);
    };
    if (auto matmul = mlir::dyn_cast<kernel::FusedMatmulOp>(core)) {
      // A slot's own input is so short that narrow strips would mostly wait for their stores.
      const emit::Slots slots(matmul);
      const int columns = kTaskColumns * (!slots.split ? 1 : !slots.ids ? 8 : decode ? 1 : 4);
      if (decode) return schedule(kCpuDecodeRows, columns);
      const int tile = TileRows(matmul);
      return schedule(RoundUp(PrefillTaskRows(matmul), tile), columns, tile,
                      target_->registers / 2);
    }
    if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(core)) {
      return schedule(cpu::TaskRows(attention, *target_));
    }
    if (mlir::isa<kernel::LatentAttentionOp>(core)) return schedule(1);
    if (mlir::isa<kernel::IndexerOp>(core)) return schedule(kTaskRows, /*columns=*/64);
    if (mlir::isa<graph::MatmulOp>(core)) return schedule(64, kTaskColumns);
    if (mlir::isa<graph::ConvolveOp>(core)) return schedule(kTaskRows, 32 * kTaskColumns);
    if (auto rule = mlir::dyn_cast<graph::DeltaRuleOp>(core); rule && !plain) {
      return schedule(kTaskRows, cpu::TaskColumns(rule, *target_));
    }
    if (auto hadamard = mlir::dyn_cast<graph::HadamardOp>(core); hadamard && !plain) {
      return schedule(kTaskRows, hadamard.getBlockAttr().getInt());
    }
    if (mlir::isa<kernel::FusedRowsOp>(core)) return schedule(kTaskRows, 1024);
    return schedule(kTaskRows);
  }

  // A schedule may have been written by hand.
  mlir::LogicalResult Check(kernel::DefineOp define) const {
    mlir::Operation* core = define.core();
    const kernel::ScheduleAttr schedule = define.getScheduleAttr();
    const bool fused = mlir::isa<kernel::FusedMatmulOp>(core);
    const bool has_columns =
        fused || mlir::isa<kernel::FusedRowsOp, kernel::IndexerOp, graph::MatmulOp,
                           graph::ConvolveOp, graph::DeltaRuleOp, graph::HadamardOp>(core);
    for (const auto& [name, value, most] : std::to_array<std::tuple<const char*, int64_t, int64_t>>(
             {{"task_rows", schedule.getTaskRows(), kMostTaskRows},
              {"task_columns", schedule.getTaskColumns(), has_columns ? kMostTaskColumns : 1},
              {"tile_rows", schedule.getTileRows(), fused ? target_->registers : 1},
              {"stream_rows", schedule.getStreamRows(), fused ? kMostTaskRows : 0}})) {
      if (value <= most) continue;
      return define.emitError() << name << " is " << value << ", but " << core->getName()
                                << " takes at most " << most << " on " << target_->name;
    }
    if (define.getArithmetic().value_or("f32") == "f32") return mlir::success();
    return define.emitError("on a CPU the arithmetic is f32, or else left to each format");
  }

  int64_t WorkspaceBytes(mlir::Operation* core, bool decode) const {
    if (auto matmul = mlir::dyn_cast<kernel::FusedMatmulOp>(core)) {
      return cpu::WorkspaceBytes(matmul, *target_);
    }
    if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(core); attention && decode) {
      return cpu::WorkspaceBytes(attention, *target_);
    }
    if (auto attention = mlir::dyn_cast<kernel::LatentAttentionOp>(core); attention && decode) {
      return cpu::WorkspaceBytes(attention, *target_);
    }
    return emit::NomineeBytes(core);
  }

  int TileRows(kernel::FusedMatmulOp matmul) {
    int rows = target_->registers;
    for (const mlir::Type type : matmul.getWeights().getTypes()) {
      const Format& format = mlir::cast<graph::WeightType>(type).format();
      const bool f32 = cpu::InF32(matmul);
      const Dot::Shape shape = Dot::For(format, *target_, f32)->shape();
      if (!f32) dots_[format.name] = shape;
      rows = std::min(rows, shape.tile_rows);
    }
    return rows;
  }

  const cpu::Target* target_ = nullptr;
  std::map<std::string, Dot::Shape> dots_;
};

}  // namespace
}  // namespace lathe
