#include "ir/value_names.h"

#include "ir/fused.h"
#include "ir/origin.h"
#include "ir/plan.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace lathe {
namespace {

using mlir::Operation;

std::vector<std::string> Stems(llvm::StringRef label) {
  std::vector<std::string> stems;
  for (const LayeredName& name : SplitLabel(label)) stems.push_back(name.stem);
  return stems;
}

// Of an op in a shared kernel, only the names that its `caller` has too count.
std::string Stem(Operation* op, size_t index = 0, Operation* caller = nullptr) {
  std::vector<std::string> stems = Stems(LabelOf(op->getLoc()));
  if (caller != nullptr) {
    const std::vector<std::string> own = Stems(LabelOf(caller->getLoc()));
    std::erase_if(stems, [&](const std::string& stem) { return !llvm::is_contained(own, stem); });
    if (stems.empty()) stems = own;
  }
  return stems.empty() ? "" : stems[index < stems.size() ? index : 0];
}

std::string TensorStem(llvm::StringRef name) { return llvm::join(Stems(name), "_"); }

std::string Dotted(const std::string& stem, llvm::StringRef word) {
  return stem.empty() || stem == word ? word.str() : stem + "." + word.str();
}

// A kernel's argument is named after its first reader.
std::string Role(mlir::BlockArgument argument) {
  if (auto cache = mlir::dyn_cast<graph::CacheType>(argument.getType())) {
    return cache.holdsKeys() ? "keys" : cache.holdsValues() ? "values" : "state";
  }
  mlir::OpOperand* use = nullptr;
  argument.getOwner()->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      if (use == nullptr && operand.get() == argument) use = &operand;
    }
  });
  if (use == nullptr) return "unused";
  Operation* user = use->getOwner();
  const unsigned index = use->getOperandNumber();
  if (graph::IsIndices(argument.getType())) {
    if (mlir::isa<graph::EmbedOp>(user)) return "ids";
    return mlir::isa<graph::TakeRowsOp>(user) ? "wanted" : "positions";
  }
  if (mlir::isa<graph::WeightType>(argument.getType())) {
    return Dotted(Stem(user, mlir::isa<kernel::FusedMatmulOp>(user) ? index : 0), "weight");
  }
  if (mlir::isa<graph::RopeOp>(user) && index > 0) return index == 1 ? "cos" : "sin";
  if (mlir::isa<kernel::YieldOp>(user)) user = user->getParentOp();
  return Dotted(Stem(user), "input");
}

class Namer {
 public:
  // Names in a region come first and are then free again, so a fused op's result is named as the
  // value that it yields.
  void Visit(Operation* op) {
    for (mlir::Region& region : op->getRegions()) {
      const size_t outer = given_.size();
      for (mlir::Block& block : region) {
        for (const mlir::Value argument : block.getArguments()) Name(argument, -1);
        for (Operation& inner : block) Visit(&inner);
      }
      while (given_.size() > outer) taken_.erase(given_.pop_back_val());
    }
    const bool step = llvm::isa_and_present<mlir::func::FuncOp, plan::PhaseOp>(op->getParentOp());
    for (const mlir::Value result : op->getResults()) {
      Name(result, step ? LayerOf(LabelOf(op->getLoc())) : -1);
    }
  }

  llvm::DenseMap<mlir::Value, std::string> names;

 private:
  void Name(mlir::Value value, int layer) {
    std::string base = Base(value, nullptr);
    std::ranges::replace_if(base, [](char c) { return !llvm::isAlnum(c) && c != '.'; }, '_');
    if (base.empty() || llvm::isDigit(base[0])) base.insert(0, "x");
    const std::string suffix = layer < 0 ? "" : "_" + std::to_string(layer);
    std::string name = base + suffix;
    for (int n = 2; !taken_.insert(name).second; ++n) {
      name = (llvm::Twine(base) + llvm::Twine(n) + suffix).str();
    }
    names[value] = given_.emplace_back(std::move(name));
  }

  std::string Base(mlir::Value value, Operation* caller) {
    if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(value)) {
      Operation* owner = argument.getOwner()->getParentOp();
      const unsigned index = argument.getArgNumber();
      if (mlir::isa<kernel::DefineOp>(owner)) return Role(argument);
      if (mlir::isa<kernel::FusedMatmulOp>(owner)) return Stem(owner, index, caller);
      if (!graph::IsIndices(value.getType()) || index > 2) return "input";
      return std::array{"tokens", "positions", "wanted"}[index];
    }
    Operation* op = value.getDefiningOp();
    const unsigned index = mlir::cast<mlir::OpResult>(value).getResultNumber();
    if (const mlir::Value inner = Yielded(op, index)) return Base(inner, caller);
    if (auto name = op->getAttrOfType<mlir::StringAttr>("name")) return TensorStem(name);
    if (auto weight = mlir::dyn_cast<plan::PlanWeightOp>(op)) return TensorStem(weight.getLoad());
    if (auto convert = mlir::dyn_cast<graph::ConvertOp>(op)) {
      auto stored = convert.getInput().getDefiningOp<graph::WeightOp>();
      return Dotted(stored ? TensorStem(stored.getName()) : Stem(op), "loaded");
    }
    if (caller == nullptr) {
      if (mlir::isa<plan::BufferOp>(op)) return Content(value);
      if (mlir::isa<kernel::CallOp>(op)) return Base(Callee(op).core()->getResult(index), op);
    }
    if (mlir::isa<graph::MatmulOp, graph::EmbedOp>(op)) return Stem(op, index, caller);
    return Dotted(Stem(op, 0, caller), op->getName().stripDialect());
  }

  // The value in a fused op's regions that becomes this result, if it is made there.
  static mlir::Value Yielded(Operation* op, unsigned index) {
    llvm::SmallVector<mlir::Value> values = kernel::YieldedValues(op);
    if (values.empty()) return nullptr;
    return values[index].getParentRegion()->getParentOp() == op ? values[index] : nullptr;
  }

  // A buffer is named as the result that is written to it.
  std::string Content(mlir::Value buffer) {
    for (Operation* user : buffer.getUsers()) {
      auto launch = mlir::dyn_cast<plan::LaunchOp>(user);
      if (!launch || !llvm::is_contained(launch.getOutputs(), buffer)) continue;
      auto output = launch.getOutputs().begin();
      for (const mlir::Value result : Callee(launch).core()->getResults()) {
        if (mlir::isa<graph::CacheType>(result.getType())) continue;
        if (*output++ == buffer) return Base(result, launch);
      }
      return Dotted(Stem(launch), "workspace");
    }
    return "buffer";
  }

  kernel::DefineOp Callee(Operation* call) {
    return symbols_.lookupNearestSymbolFrom<kernel::DefineOp>(
        call, call->getAttrOfType<mlir::FlatSymbolRefAttr>("callee"));
  }

  mlir::SymbolTableCollection symbols_;
  llvm::StringSet<> taken_;
  llvm::SmallVector<std::string> given_;  // The same names, in order.
};

}  // namespace

llvm::DenseMap<mlir::Value, std::string> NameValues(Operation* root) {
  Namer namer;
  namer.Visit(root);
  return std::move(namer.names);
}

}  // namespace lathe
