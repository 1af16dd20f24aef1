#include "passes/unfused_equations.h"

#include "ir/fused.h"
#include "llvm/ADT/SetVector.h"

namespace lathe {

using mlir::Operation;
using mlir::Value;

std::optional<Product> AsProduct(Value value) {
  if (auto plain = value.getDefiningOp<graph::MatmulOp>()) {
    const unsigned index = mlir::cast<mlir::OpResult>(value).getResultNumber();
    return Product{plain, plain.getInput(), plain.getWeights()[index], plain.getIds(),
                   plain.getExact()};
  }
  auto argument = mlir::dyn_cast<mlir::BlockArgument>(value);
  if (!argument) return std::nullopt;
  auto fused = mlir::dyn_cast<kernel::FusedMatmulOp>(argument.getOwner()->getParentOp());
  if (!fused) return std::nullopt;
  return Product{fused, fused.input(), fused.getWeights()[argument.getArgNumber()], fused.getIds(),
                 fused.getExact()};
}

UnfusedEquations::UnfusedEquations(mlir::func::FuncOp function) : body_(&function.front()) {
  Number(function.getArguments());
  varying_.insert(function.args_begin(), function.args_end());
  for (Operation& op : *body_) {
    if (op.getNumRegions() == 0) Number(op.getResults());
    for (mlir::Region& region : op.getRegions()) {
      Number(region.getArguments());
      for (Operation& inner : region.getOps()) Number(inner.getResults());
    }
    for (const auto& [inner, outer] : llvm::zip(kernel::YieldedValues(&op), op.getResults())) {
      const Value source = Source(inner);
      sources_[outer] = source;
      stored_.try_emplace(source, outer);
    }
  }
}

llvm::SmallVector<Value> UnfusedEquations::Inputs(Value value) const {
  llvm::SmallVector<Value> inputs;
  if (const std::optional<Product> product = AsProduct(value)) {
    inputs = {product->input, product->weight};
    if (product->ids) inputs.push_back(product->ids);
  } else if (Operation* op = value.getDefiningOp()) {
    llvm::append_range(inputs, op->getOperands());
  }
  for (Value& input : inputs) input = Source(input);
  return inputs;
}

Value UnfusedEquations::Upstream(Value value, llvm::function_ref<bool(Value)> stops) const {
  while (!stops(value) && !Remembers(value)) {
    const llvm::SmallVector<Value> inputs = Activations(value);
    if (inputs.size() != 1) break;
    value = inputs[0];
  }
  return value;
}

std::optional<UnfusedEquations::Step> UnfusedEquations::AsStep(Value sum) const {
  llvm::SmallVector<Value> terms = Activations(sum);
  if (!sum.getDefiningOp<graph::AddOp>() || terms.size() != 2) return std::nullopt;
  for (Value& term : terms) {
    term = Upstream(term, [](Value v) { return !v.getDefiningOp<graph::TakeRowsOp>(); });
  }
  if (order_.lookup(terms[0]) > order_.lookup(terms[1])) std::swap(terms[0], terms[1]);

  Step step = {terms[0]};
  llvm::SetVector<Value> branch;
  branch.insert(terms[1]);
  for (size_t i = 0; i < branch.size(); ++i) {
    if (order_.lookup(branch[i]) <= order_.lookup(step.before)) continue;
    step.attends |= Remembers(branch[i]);
    branch.insert_range(Inputs(branch[i]));
  }
  return branch.contains(step.before) ? std::optional(step) : std::nullopt;
}

llvm::SmallVector<Value> UnfusedEquations::Activations(Value value) const {
  return llvm::filter_to_vector(Inputs(value), [&](Value input) {
    return graph::IsRows(input.getType()) && varying_.contains(input);
  });
}

bool UnfusedEquations::Remembers(Value value) const {
  return llvm::any_of(Inputs(value),
                      [](Value input) { return mlir::isa<graph::CacheType>(input.getType()); });
}

void UnfusedEquations::Number(mlir::ValueRange values) {
  for (const Value value : values) {
    order_.try_emplace(value, order_.size());
    const auto varies = [&](Value input) { return varying_.contains(input); };
    if (llvm::any_of(Inputs(value), varies)) varying_.insert(value);
  }
}

}  // namespace lathe
