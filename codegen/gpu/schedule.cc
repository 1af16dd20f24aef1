#include <set>

#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/sparse_dot.h"
#include "codegen/gpu/tile_product.h"
#include "codegen/passes.h"
#include "ir/decisions.h"
#include "llvm/ADT/StringExtras.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_SCHEDULEGPU
#include "codegen/passes.h.inc"

namespace {

// A matvec with fewer columns takes narrow strips, to have a workgroup for every multiprocessor.
constexpr int64_t kManyColumns = 8192;

struct ScheduleGpu : impl::ScheduleGpuBase<ScheduleGpu> {
  using Base::Base;

  void runOnOperation() override {
    const mlir::SymbolTable symbols(getOperation());
    const mlir::WalkResult result =
        getOperation().walk([&](kernel::CallOp call) -> mlir::WalkResult {
          auto define = symbols.lookup<kernel::DefineOp>(call.getCallee());
          if (define.getDevice() == 0) return mlir::success();
          if (define.getDevice() > targets.size())
            return define.emitError("is on a GPU that has no target");
          const absl::StatusOr<GpuTarget> target =
              GpuTarget::Parse(targets[define.getDevice() - 1]);
          if (!target.ok()) return define.emitError(std::string(target.status().message()));
          if (const std::string obstacle = gpu::Obstacle(define.core()); !obstacle.empty()) {
            return define.emitError(obstacle);
          }
          const bool prefill = call->getParentOfType<mlir::func::FuncOp>().getName() == "prefill";
          return Schedule(define, *target, prefill);
        });
    if (result.wasInterrupted()) return signalPassFailure();
    for (const auto& [key, decision] : decisions_) Record(getOperation(), decision);
  }

  struct Choice {
    llvm::StringRef arithmetic;
    int64_t rows = 1;
    int64_t columns = 1;
  };

  kernel::ScheduleAttr ScheduleOf(const Choice& choice) {
    return kernel::ScheduleAttr::get(&getContext(), choice.rows, choice.columns, 1, 0);
  }

  mlir::LogicalResult Schedule(kernel::DefineOp define, const GpuTarget& target, bool prefill) {
    define.setWorkspace(gpu::WorkspaceBytes(define.core(), prefill));
    if (!define.getSchedule()) {
      const Choice choice = Choose(define, target, prefill, define.getArithmetic() == "f32", plain);
      define.setArithmetic(choice.arithmetic);
      define.setScheduleAttr(ScheduleOf(choice));
      return mlir::success();
    }
    llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>> names;
    for (const Choice& form : Forms(define, target, prefill)) {
      if (ScheduleOf(form) == define.getScheduleAttr() &&
          define.getArithmetic().value_or(form.arithmetic) == form.arithmetic) {
        define.setArithmetic(form.arithmetic);
        return mlir::success();
      }
      names.insert(Cat(form.arithmetic.str(), " ", form.rows, " by ", form.columns));
    }
    return define.emitError() << "on " << target.Name()
                              << " this kernel's arithmetic, task_rows and "
                              << "task_columns must be one of: " << llvm::join(names, ", ");
  }

  // What may be written by hand. A GPU's kernels are laid out for these sizes and no others.
  std::vector<Choice> Forms(kernel::DefineOp define, const GpuTarget& target, bool prefill) {
    const auto noted = decisions_;
    std::vector<Choice> forms;
    for (const bool simple : {false, true}) {
      const Choice choice = forms.emplace_back(Choose(define, target, prefill, simple, simple));
      if (!mlir::isa<kernel::FusedMatmulOp>(define.core())) continue;
      if (!prefill) forms.push_back({choice.arithmetic, 1, choice.columns == 16 ? 32 : 16});
      if (choice.rows == 128) forms.push_back({choice.arithmetic, 64, choice.columns});
    }
    decisions_ = noted;
    return forms;
  }

  Choice Choose(kernel::DefineOp define, const GpuTarget& target, bool prefill, bool f32,
                bool plain) {
    Choice choice = {"f32", 1, emit::kRowLanes};
    if (auto matmul = mlir::dyn_cast<kernel::FusedMatmulOp>(define.core())) {
      choice = matmul.getExact() ? Choice{"f32", prefill ? gpu::kFloatTileRows : 1, 16}
               : prefill         ? Tiled(matmul, target, f32)
                                 : Matvec(matmul, f32);
      if (choice.arithmetic != "f32") NoteSparsity(matmul, target);
    } else if (auto op = mlir::dyn_cast<kernel::AttentionOp>(define.core())) {
      choice = prefill ? Flash(op, target, f32) : Choice{"f32"};
    } else if (auto latent = mlir::dyn_cast<kernel::LatentAttentionOp>(define.core())) {
      choice = Latent(latent, target, prefill, f32);
    } else if (mlir::isa<kernel::IndexerOp>(define.core())) {
      choice.columns = prefill ? 1024 : 32768;  // Threads for each row.
    } else if (mlir::isa<graph::TopPositionsOp>(define.core()) && plain) {
      choice.columns = 1;
    } else if (auto rule = mlir::dyn_cast<graph::DeltaRuleOp>(define.core())) {
      // A task takes the whole of each sequence that starts among its rows.
      choice = {"f32", prefill ? 32 : 1, plain ? 1 : gpu::TaskColumns(rule)};
      if (!plain && choice.columns == 1) {
        Note({"GPU delta rule", "the plain form, with a thread for each column",
              "its heads' sizes do not divide among a workgroup's threads"});
      }
    } else if (auto hadamard = mlir::dyn_cast<graph::HadamardOp>(define.core())) {
      choice.columns = plain ? 1 : hadamard.getBlockAttr().getInt();
    }
    return choice;
  }

  static llvm::StringRef DotArithmetic(kernel::FusedMatmulOp matmul, bool f32) {
    const auto quantized = [&](const emit::Output& output) {
      return gpu::IsQuantized(matmul, output);
    };
    return !f32 && llvm::any_of(emit::OutputsOf(matmul), quantized) ? "int8" : "f32";
  }

  Choice Matvec(kernel::FusedMatmulOp matmul, bool f32) {
    int64_t columns = 0;
    for (const emit::Output& output : emit::OutputsOf(matmul)) columns += output.columns;
    const Choice choice = {DotArithmetic(matmul, f32), 1, columns < kManyColumns ? 16 : 32};
    Note({"GPU matmuls in decode", Cat("packed weights times ", choice.arithmetic.str(), " inputs"),
          "memory bounds them, so each weight is read once and unpacked in registers"});
    return choice;
  }

  Choice Tiled(kernel::FusedMatmulOp matmul, const GpuTarget& target, bool f32) {
    const bool halves = target.has_matrix() && !f32 && !gpu::SparseDot::Serves(matmul, target);
    Choice choice = {halves ? "f16" : DotArithmetic(matmul, f32), 64, 64};
    if (choice.arithmetic == "f32") choice.rows = gpu::kFloatTileRows;
    // CUDA's threads have the registers for twice the sums, but an expert seldom has the rows.
    if (choice.arithmetic != "f32" && target.api == Api::kCuda && !matmul.getIds()) {
      choice.rows = 128;
    }
    Note({"GPU matmuls in prefill",
          Cat(choice.arithmetic.str(), " inputs, tiles of ", choice.rows, " rows by 64 columns"),
          f32 ? "the prefill mode asked for f32"
              : Cat(target.Name(), target.has_matrix() ? " has" : " has no", " matrix units")});
    return choice;
  }

  void NoteSparsity(kernel::FusedMatmulOp matmul, const GpuTarget& target) {
    const auto sparse = [&](size_t n) { return emit::WeightTypeOf(matmul, n).format().sparse(); };
    if (llvm::none_of(llvm::seq(matmul.getWeights().size()), sparse)) return;
    const std::string obstacle = gpu::SparseDot::Obstacle(matmul, target);
    Note(obstacle.empty()
             ? Decision{"GPU sparse weights", "mma.sp, with int8 inputs",
                        Cat(target.Name(), " has sparse tensor cores")}
             : Decision{"GPU sparse weights", "multiplied with their zeros", obstacle});
  }

  Choice Flash(kernel::AttentionOp op, const GpuTarget& target, bool f32) {
    const graph::CacheType keys = op.getKeys().getType();
    // A thread keeps up to 64 values of the output.
    const int64_t rows = keys.getHeadSize() <= 128 ? 64 : keys.getHeadSize() <= 256 ? 32 : 16;
    if (!OnMatrixUnits(keys, target, f32)) return {"f32", std::min<int64_t>(rows, 32)};
    return {"f16", std::max(rows, gpu::TileProduct::FewestRows(target.matrix))};
  }

  // A tile is one row, by as many heads as the choice has columns.
  Choice Latent(kernel::LatentAttentionOp op, const GpuTarget& target, bool prefill, bool f32) {
    if (!prefill || !OnMatrixUnits(op.getCache().getType(), target, f32)) return {"f32", 1, 16};
    const int64_t heads = target.api == Api::kCuda && op.heads() > 16 ? 32 : 16;
    return {"f16", 1, std::max(heads, gpu::TileProduct::FewestRows(target.matrix))};
  }

  bool OnMatrixUnits(graph::CacheType keys, const GpuTarget& target, bool f32) {
    std::string obstacle;
    if (!keys.getElement().isF16()) obstacle = "matrix units would round the f32 cache";
    if (f32) obstacle = "the prefill mode asked for f32";
    if (!target.has_matrix()) obstacle = Cat(target.Name(), " has no matrix units");
    if (attention == "tiled") obstacle = "asked for";
    if (!obstacle.empty()) {
      Note({"GPU attention in prefill", "tiled attention", obstacle, attention == "matrix"});
      return false;
    }
    Note({"GPU attention in prefill", "matrix attention", Cat(target.Name(), " has matrix units")});
    return true;
  }

  void Note(const Decision& decision) { decisions_[decision.what + decision.choice] = decision; }

  std::map<std::string, Decision> decisions_;
};

}  // namespace
}  // namespace lathe
