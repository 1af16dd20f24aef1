#include "ir/decisions.h"

#include "mlir/IR/Builders.h"

namespace lathe {
namespace {

constexpr llvm::StringLiteral kDecisions = "graph.decisions";

}  // namespace

void Record(mlir::ModuleOp module, const Decision& decision) {
  mlir::Builder builder(module);
  llvm::SmallVector<mlir::Attribute> all;
  if (auto earlier = module->getAttrOfType<mlir::ArrayAttr>(kDecisions)) {
    llvm::append_range(all, earlier);
  }
  const mlir::Attribute entry = builder.getArrayAttr(
      {builder.getStringAttr(decision.what), builder.getStringAttr(decision.choice),
       builder.getStringAttr(decision.why), builder.getBoolAttr(decision.fallback)});
  if (!llvm::is_contained(all, entry)) all.push_back(entry);
  module->setAttr(kDecisions, builder.getArrayAttr(all));
}

mlir::LogicalResult CheckDecisions(mlir::ModuleOp module) {
  const auto is_decision = [](mlir::Attribute attribute) {
    auto entry = mlir::dyn_cast<mlir::ArrayAttr>(attribute);
    return entry && entry.size() == 4 && mlir::isa<mlir::BoolAttr>(entry[3]) &&
           llvm::all_of(entry.getValue().drop_back(), llvm::IsaPred<mlir::StringAttr>);
  };
  auto all = module->getAttrOfType<mlir::ArrayAttr>(kDecisions);
  if (all ? llvm::all_of(all, is_decision) : !module->hasAttr(kDecisions)) return mlir::success();
  return module.emitError() << kDecisions << " must list entries of three strings and a boolean";
}

std::vector<Decision> RecordedDecisions(mlir::ModuleOp module) {
  std::vector<Decision> decisions;
  if (auto all = module->getAttrOfType<mlir::ArrayAttr>(kDecisions)) {
    for (auto entry : all.getAsRange<mlir::ArrayAttr>()) {
      const auto text = [&](int i) { return mlir::cast<mlir::StringAttr>(entry[i]).str(); };
      decisions.push_back(
          {text(0), text(1), text(2), mlir::cast<mlir::BoolAttr>(entry[3]).getValue()});
    }
  }
  return decisions;
}

}  // namespace lathe
