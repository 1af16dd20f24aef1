#include "codegen/gpu/kernels.h"

#include <bit>

#include "codegen/argmax.h"
#include "codegen/emitter.h"
#include "codegen/gpu/sparse_dot.h"
#include "codegen/outputs.h"
#include "codegen/route.h"
#include "codegen/rows_kernel.h"
#include "codegen/sparse_attention.h"
#include "support/status.h"

namespace lathe::gpu {
namespace {

constexpr int kPlainThreads = 64;

std::string HeadObstacle(int64_t size) {
  constexpr int kLargestHead = 512;
  if (size % (2 * kQuad) == 0 && size <= kLargestHead) return "";
  return Cat("a GPU's kernels need a head size that is a multiple of ", 2 * kQuad, " up to ",
             kLargestHead, ", not ", size);
}

std::string OutputObstacle(const Output& output) {
  int ropes = 0;
  for (const mlir::Value part : Ancestry(output.yielded)) {
    std::string obstacle;
    if (auto rope = part.getDefiningOp<graph::RopeOp>()) {
      obstacle = HeadObstacle(graph::Width(rope.getCos()));
      ++ropes;
    } else if (auto cache = mlir::dyn_cast<graph::CacheType>(part.getType())) {
      obstacle = HeadObstacle(cache.getHeadSize());
    }
    if (!obstacle.empty()) return obstacle;
  }
  if (ropes <= 1 && output.weights.size() <= 4) return "";
  return "a GPU's epilogues join at most four products and one rope";
}

}  // namespace

std::string Obstacle(mlir::Operation* op) {
  for (const mlir::Value value : kernel::UsedValues(op)) {
    auto cache = mlir::dyn_cast<graph::CacheType>(value.getType());
    if (cache && cache.getElement().isInteger()) return "a GPU's kernels need --kv f16 or f32";
  }
  if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(op)) {
    return HeadObstacle(attention.getKeys().getType().getHeadSize());
  }
  if (auto latent = mlir::dyn_cast<kernel::LatentAttentionOp>(op)) {
    std::string obstacle = HeadObstacle(graph::Width(latent.getQueries()) / latent.heads());
    if (!obstacle.empty()) return obstacle;
    return HeadObstacle(graph::Width(latent.getRotary()) / latent.heads());
  }
  if (auto matmul = mlir::dyn_cast<kernel::FusedMatmulOp>(op)) {
    for (const Output& output : OutputsOf(matmul)) {
      if (std::string obstacle = OutputObstacle(output); !obstacle.empty()) return obstacle;
    }
  }
  return "";
}

int64_t WorkspaceBytes(mlir::Operation* op, bool prefill) {
  if (!Obstacle(op).empty()) return 0;  // It has no schedule to ask.
  return llvm::TypeSwitch<mlir::Operation*, int64_t>(op)
      .Case([](kernel::FusedMatmulOp matmul) { return MatmulWorkspaceBytes(matmul); })
      .Case<kernel::AttentionOp, kernel::LatentAttentionOp>(
          [&](auto attention) { return prefill ? 0 : SplitWorkspaceBytes(attention); })
      .Default(NomineeBytes);
}

void GpuEmitter::AddStage(const StageShape& shape, Body body) {
  Add(shape, kPlainThreads, kPlainThreads, body);
}

void GpuEmitter::AddGroupStage(const StageShape& shape, int threads, Body body) {
  Add(shape, threads, 1, body);
}

void GpuEmitter::AddTeamStage(const StageShape& shape, TeamBody body) {
  const int threads =
      std::clamp<int>(std::bit_ceil<uint64_t>(shape.work / 8), 64, kMaxGroupThreads);
  AddGroupStage(shape, threads, [&](Task& task) { body(task, Workgroup(threads, task.scratch)); });
}

void GpuEmitter::Add(const StageShape& shape, int threads, int tasks_per_group, Body body) {
  Stage& stage = NewStage(shape);
  stage.threads = threads;
  stage.tasks_per_group = tasks_per_group;
  stage.work = shape.work * tasks_per_group;
  stage.work_per_position = shape.work_per_position * tasks_per_group;
  std::vector<Type> signature = {I64, I64, Pointer};
  llvm::append_range(signature, BindingTypes());
  Emitter::Current().Define(stage.name, signature, [&](const Vals& p) {
    const Val rows = p[0];
    const Val row_groups = (rows + (shape.task_rows - 1)) / shape.task_rows;
    const auto run = [&](Val unit, Val row_group) {
      const Val first_row = row_group * shape.task_rows;
      const Val end_row = Min(first_row + shape.task_rows, rows);
      Task task{unit, first_row, end_row, rows, p[1], p[2], Scratch(0), kQuad};
      Bind(task, std::span(p).subspan(3));
      body(task);
      stage.scratch_bytes = task.scratch.size();
    };
    // Neighbouring workgroups share their weights in the L2 cache. Neighbouring threads share a
    // row.
    if (tasks_per_group == 1) return run(Group() / row_groups, Group() % row_groups);
    const Val number = Group() * tasks_per_group + Thread();
    If(number / shape.units < row_groups, [&] { run(number % shape.units, number / shape.units); });
  });
}

Kernel EmitKernel(kernel::DefineOp define, const GpuTarget& target) {
  const std::string name = define.getSymName().str();
  GpuEmitter emitter(define, name, target);
  GpuEmitter twin(define, name + ".twin", target);
  const bool one_row = emitter.schedule().getTaskRows() == 1;
  Kernel kernel = {.name = name, .device = static_cast<int64_t>(define.getDevice())};
  if (auto matmul = mlir::dyn_cast<kernel::FusedMatmulOp>(define.core())) {
    const auto emit = one_row ? EmitMatvec : EmitTiledMatmul;
    emit(matmul, emitter);
    const bool sparse = define.getArithmetic() == "int8" && SparseDot::Serves(matmul, target);
    if (sparse) kernel.cost.arithmetic = "int8-sparse";  // It rounds longer runs.
    if (sparse && SparseDot::HasTwoPasses(WeightTypeOf(matmul, 0).format())) {
      GpuEmitter rival(define, name + ".two_pass", target, /*two_pass=*/true);
      emit(matmul, rival);
      kernel.form = "single-pass";
      kernel.rivals = {{"two-pass", rival.stages()}};
    }
  } else if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(define.core())) {
    (one_row ? EmitSplitAttention : EmitFlashAttention)(attention, emitter);
  } else if (auto rows = mlir::dyn_cast<kernel::FusedRowsOp>(define.core())) {
    const RowStrips strips(rows, kQuad * kPlainThreads, /*by_group=*/true);
    emitter.AddTeamStage({.units = strips.count(), .work = strips.widest()},
                         [&](Task& task, const Team& team) { strips.Write(task, team); });
  } else if (auto route = mlir::dyn_cast<graph::RouteOp>(define.core())) {
    emitter.AddTeamStage(
        {.work = 2 * graph::Width(route.getLogits())},
        [&](Task& task, const Team& team) { Route(task, route, task.first_row, team); });
  } else if (emitter.schedule().getTaskColumns() > 1) {
    llvm::TypeSwitch<mlir::Operation*>(define.core())
        .Case([&](kernel::LatentAttentionOp op) { EmitLatentAttention(op, emitter); })
        .Case([&](kernel::IndexerOp op) { EmitIndexer(op, {kQuad, 1, 16, kQuad}, emitter); })
        .Case([&](graph::TopPositionsOp op) { EmitTopPositions(op, emitter); })
        .Case([&](graph::DeltaRuleOp op) { EmitDeltaRule(op, emitter); })
        .Case([&](graph::HadamardOp op) { EmitGroupHadamard(op, emitter); });
  }
  EmitPlainKernel(define.core(), emitter.stages().empty() ? emitter : twin);
  kernel.stages = emitter.stages();
  kernel.twin = twin.stages();
  return kernel;
}

}  // namespace lathe::gpu
