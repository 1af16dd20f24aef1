#include "codegen/cpu/task.h"

#include "codegen/emitter.h"

namespace lathe::cpu {

Val Task::RowAddress(mlir::Value rows_value, Val row) const {
  return places.at(rows_value) + row * plan::RowBytes(rows_value.getType());
}

Val Task::Index(mlir::Value indices, Val row) const {
  return Convert(Load(I32, places.at(indices) + row * 4), I64);
}

Stage EmitStage(const std::string& name, int64_t units, int64_t task_rows,
                llvm::function_ref<void(Task&)> body) {
  Stage stage{.name = name, .units = units, .rows_per_task = task_rows};
  const std::array signature = {Pointer, I64, Pointer, I64, I64, Pointer};
  Emitter::Current().Define(name, signature, [&](const Vals& p) {
    const Val number = p[1];
    const Val rows = p[3];
    const Val row_groups = (rows + (task_rows - 1)) / task_rows;
    const Val first_row = number % row_groups * task_rows;
    Task task{number / row_groups, first_row, Min(first_row + task_rows, rows), rows, p[4], p[5],
              Scratch(p[2]),       p[0]};
    body(task);
    stage.scratch_bytes = task.scratch.size();
  });
  return stage;
}

KernelEmitter::KernelEmitter(kernel::DefineOp define, const Target& target)
    : define_(define),
      schedule_(define.getScheduleAttr()),
      target_(&target),
      kernel_{define.getSymName().str()} {}

void KernelEmitter::AddStage(const std::string& role, int64_t units, int64_t task_rows,
                             llvm::function_ref<void(Task&)> body) {
  llvm::SmallVector<mlir::Value> values(define_.getBody()->getArguments());
  llvm::copy_if(define_.core()->getResults(), std::back_inserter(values),
                [](mlir::Value v) { return !mlir::isa<graph::CacheType>(v.getType()); });
  const std::string name = role.empty() ? kernel_.name : kernel_.name + "." + role;
  kernel_.stages.push_back(EmitStage(name, units, task_rows, [&](Task& task) {
    for (const auto& [i, value] : llvm::enumerate(values)) {
      const bool offset = mlir::isa<graph::CacheType>(value.getType());
      task.places[value] = task.Argument(static_cast<int>(i), offset ? I64 : Pointer);
    }
    if (define_.getWorkspace() > 0) task.workspace = task.Argument(static_cast<int>(values.size()));
    body(task);
  }));
}

}  // namespace lathe::cpu
