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
  all.push_back(builder.getArrayAttr(
      {builder.getStringAttr(decision.what), builder.getStringAttr(decision.choice),
       builder.getStringAttr(decision.why), builder.getBoolAttr(decision.fallback)}));
  module->setAttr(kDecisions, builder.getArrayAttr(all));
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
