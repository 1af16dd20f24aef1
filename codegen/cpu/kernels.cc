#include "codegen/cpu/kernels.h"

#include "codegen/conversion.h"
#include "codegen/emitter.h"
#include "codegen/hadamard.h"
#include "codegen/plain.h"
#include "codegen/slots.h"
#include "codegen/sparse_attention.h"
#include "llvm/ADT/TypeSwitch.h"

namespace lathe::cpu {
namespace {

void DefineStage(Stage& stage, std::span<const Type> binding_types,
                 llvm::function_ref<void(Task&, const Vals& bindings)> body) {
  const std::array signature = {Pointer, I64, Pointer, I64, I64, Pointer};
  Emitter::Current().Define(stage.name, signature, [&](const Vals& p) {
    const Val number = p[1];
    const Val rows = p[3];
    const int64_t task_rows = stage.rows_per_task;
    const Val row_groups = (rows + (task_rows - 1)) / task_rows;
    const Val first_row = number % row_groups * task_rows;
    Task task{number / row_groups, first_row, Min(first_row + task_rows, rows), rows, p[4], p[5],
              Scratch(p[2])};
    Vals bindings;
    for (const Type type : binding_types)
      bindings.push_back(Load(type, p[0] + 8 * bindings.size()));
    body(task, bindings);
    stage.scratch_bytes = task.scratch.size();
  });
}

class CpuEmitter final : public KernelEmitter {
 public:
  using KernelEmitter::KernelEmitter;

  void AddStage(const StageShape& shape, Body body) override {
    DefineStage(NewStage(shape), BindingTypes(), [&](Task& task, const Vals& bindings) {
      Bind(task, bindings);
      body(task);
    });
  }
};

}  // namespace

Kernel EmitKernel(kernel::DefineOp define, const Target& target) {
  const std::string name = define.getSymName().str();
  CpuEmitter emitter(define, name);
  const bool plain = emitter.schedule().getTaskColumns() == 1;
  llvm::TypeSwitch<mlir::Operation*>(define.core())
      .Case([&](kernel::FusedMatmulOp op) { EmitMatmul(op, target, emitter); })
      .Case<kernel::AttentionOp, kernel::LatentAttentionOp>(
          [&](auto op) { EmitAttention(op, target, emitter); })
      .Case([&](kernel::IndexerOp op) {
        EmitIndexer(op, {target.lanes, target.registers / 8, /*heads=*/6, /*depth=*/1}, emitter);
      })
      .Case([&](graph::MatmulOp op) { EmitPlainMatmul(op, emitter); })
      .Case([&](graph::EmbedOp op) { EmitEmbed(op, emitter); })
      .Case([&](graph::DeltaRuleOp op) {
        plain ? EmitPlain(op, emitter) : EmitDeltaRule(op, target, emitter);
      })
      .Case(
          [&](graph::HadamardOp op) { plain ? EmitPlain(op, emitter) : EmitHadamard(op, emitter); })
      .Default([&](mlir::Operation* op) { EmitPlain(op, emitter); });
  return {name, emitter.stages()};
}

int64_t LoadTaskRows(graph::WeightType from, graph::WeightType to) {
  const auto padded = [](graph::WeightType type) {
    return type.getMatrices() > 1 && type.getPanel() > 0 && type.getRows() % type.getPanel() != 0;
  };
  return padded(from) || padded(to) ? to.getRows() : to.getPanel();
}

Kernel EmitLoad(const std::string& name, graph::WeightType from, graph::WeightType to) {
  const int64_t rows = LoadTaskRows(from, to);
  Stage stage{.name = name, .rows_per_task = rows};
  DefineStage(stage, std::array{Pointer, Pointer}, [&](Task& task, const Vals& bindings) {
    if (rows == to.getPanel()) {
      return ConvertPanel(from, to, bindings[0], bindings[1], task.first_row, task.rows,
                          task.scratch);
    }
    const Val source = MatrixAddress(from, bindings[0], task.first_row / rows);
    const Val destination = MatrixAddress(to, bindings[1], task.first_row / rows);
    For(0, rows, to.getPanel(), [&](Val first_row) {
      ConvertPanel(from, to, source, destination, first_row, rows, task.scratch);
    });
  });
  return {name, {stage}};
}

}  // namespace lathe::cpu
