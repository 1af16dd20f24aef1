#include "codegen/task.h"

namespace lathe::emit {

Val Task::RowAddress(mlir::Value rows_value, Val row) const {
  return places.at(rows_value) + row * plan::RowBytes(rows_value.getType());
}

Val Task::ScoresAddress(mlir::Value scores, Val row, Val head) const {
  // In whole pages, since a GPU multiplies only the last factor in 64 bits.
  const Val before = (row * graph::Width(scores) + head) * (span / kPagePositions);
  return places.at(scores) + before * (4 * kPagePositions);
}

Val Task::Index(mlir::Value indices, Val row) const {
  return Convert(Load(I32, places.at(indices) + row * 4), I64);
}

KernelEmitter::KernelEmitter(kernel::DefineOp define, std::string name)
    : define_(define), name_(std::move(name)), bound_(define.getBody()->getArguments()) {
  llvm::copy_if(define.core()->getResults(), std::back_inserter(bound_),
                [](mlir::Value v) { return !mlir::isa<graph::CacheType>(v.getType()); });
}

Stage& KernelEmitter::NewStage(const StageShape& shape) {
  return stages_.emplace_back(Stage{.name = shape.role.empty() ? name_ : name_ + "." + shape.role,
                                    .units = shape.units,
                                    .rows_per_task = shape.task_rows});
}

std::vector<Type> KernelEmitter::BindingTypes() const {
  std::vector<Type> types;
  for (const mlir::Value value : bound_) {
    types.push_back(mlir::isa<graph::CacheType>(value.getType()) ? I64 : Pointer);
  }
  if (define().getWorkspace() > 0) types.push_back(Pointer);
  return types;
}

void KernelEmitter::Bind(Task& task, std::span<const Val> bindings) const {
  for (const auto& [value, place] : llvm::zip(bound_, bindings)) task.places[value] = place;
  if (define().getWorkspace() > 0) task.workspace = bindings.back();
}

}  // namespace lathe::emit
