#include "ir/selection.h"

#include "ir/origin.h"
#include "ir/plan.h"

namespace lathe {
namespace {

using mlir::Operation;

// Such ops are shown for the sake of a step, and not for their own.
bool Serves(Operation* op) {
  return graph::IsResource(op) ||
         (mlir::isa<plan::PhaseOp>(op->getParentOp()) &&
          !mlir::isa<plan::LaunchOp, plan::PlanFetchOp, plan::PlanGuessOp, plan::PlanTapOp>(op));
}

mlir::FlatSymbolRefAttr SymbolOf(Operation* op) {
  return op->getAttrOfType<mlir::FlatSymbolRefAttr>(mlir::isa<plan::PlanWeightOp>(op) ? "load"
                                                                                      : "callee");
}

// Numbers lists of ops, alike if they differ only in names and in where their data lies.
class Shapes {
 public:
  explicit Shapes(mlir::SymbolTable& symbols) : symbols_(symbols) {}

  size_t Of(llvm::ArrayRef<Operation*> ops) {
    Key key;
    llvm::DenseMap<mlir::Value, size_t> values;
    for (Operation* op : ops) Add(op, key, values);
    return numbers_.try_emplace(std::move(key), numbers_.size()).first->second;
  }

 private:
  using Key = std::vector<uintptr_t>;

  void Add(Operation* root, Key& key, llvm::DenseMap<mlir::Value, size_t>& values) {
    const auto add = [&](auto unique) {
      key.push_back(reinterpret_cast<uintptr_t>(unique.getAsOpaquePointer()));
    };
    root->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
      add(op->getName());
      for (const mlir::NamedAttribute attribute : op->getAttrs()) {
        const llvm::StringRef name = attribute.getName();
        if (auto symbol = mlir::dyn_cast<mlir::FlatSymbolRefAttr>(attribute.getValue())) {
          key.push_back(OfSymbol(symbols_.lookup(symbol.getAttr())));
        } else if (!llvm::is_contained({"name", "sym_name", "source", "number", "fetch"}, name) &&
                   (name != "offset" || !Serves(op))) {
          add(attribute.getName());
          add(attribute.getValue());
        }
      }
      for (const mlir::Value value :
           llvm::concat<mlir::Value>(op->getResults(), op->getOperands())) {
        const auto [entry, is_new] = values.try_emplace(value, values.size());
        key.push_back(entry->second);
        add(value.getType());
        Operation* source = value.getDefiningOp();
        if (is_new && source != nullptr && source != op && Serves(source)) Add(source, key, values);
      }
    });
  }

  size_t OfSymbol(Operation* op) {
    if (op != nullptr && known_.try_emplace(op, 0).second) {
      const size_t number = Of(op);
      known_[op] = number;
    }
    return known_.lookup(op);
  }

  mlir::SymbolTable& symbols_;
  std::map<Key, size_t> numbers_;
  llvm::DenseMap<Operation*, size_t> known_;
};

}  // namespace

bool IsPhase(Operation* op) {
  return mlir::isa<mlir::func::FuncOp, plan::PhaseOp>(op) && op->getRegion(0).hasOneBlock();
}

Selection Select(mlir::ModuleOp module, const View& view) {
  mlir::SymbolTable symbols(module);
  const bool exact = llvm::isa_and_present<kernel::DefineOp>(symbols.lookup(view.kernel));
  Shapes shapes(symbols);
  Selection selection;
  for (Operation& phase : module.getOps()) {
    if (!IsPhase(&phase)) continue;
    mlir::Block& body = phase.getRegion(0).front();
    const llvm::StringRef phase_name = mlir::SymbolTable::getSymbolName(&phase);
    std::map<int, llvm::SmallVector<Operation*>> layers;
    for (Operation& op : body) {
      if (Serves(&op)) continue;
      const std::string label = view.kernel.empty() ? LabelOf(op.getLoc()) : OriginOf(&op).label;
      const llvm::StringRef name =
          SymbolOf(&op) ? SymbolOf(&op).getValue() : op.getName().getStringRef();
      if (view.Shows(phase_name, name, label, exact)) layers[LayerOf(label)].push_back(&op);
    }
    std::map<size_t, int> firsts;
    for (const auto& [layer, steps] : layers) {
      const bool folds = view.fold && layer >= 0;
      const int first = folds ? firsts.try_emplace(shapes.Of(steps), layer).first->second : layer;
      if (first == layer) {
        selection.shown.insert_range(steps);
      } else {
        for (Operation* step : steps) selection.folded[step] = first;
      }
    }
    const auto shown = [&](Operation* op) {
      return selection.shown.contains(body.findAncestorOpInBlock(*op));
    };
    bool launch_shown = false;
    for (Operation& op : llvm::reverse(body)) {
      if (mlir::isa<plan::LaunchOp>(op)) launch_shown = shown(&op);
      if (mlir::isa<plan::TransferOp>(op) ? launch_shown
                                          : Serves(&op) && llvm::any_of(op.getUsers(), shown)) {
        selection.shown.insert(&op);
      }
      if (!shown(&op)) continue;
      selection.shown.insert(&phase);
      if (SymbolOf(&op)) selection.shown.insert(symbols.lookup(SymbolOf(&op).getAttr()));
    }
  }
  return selection;
}

}  // namespace lathe
