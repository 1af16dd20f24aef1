#include "ir/origin.h"

#include "llvm/ADT/SetVector.h"

namespace lathe {

Origin OriginOf(mlir::Operation* op) {
  const std::string label = LabelOf(WholeLocation(op));
  return {label, LayerOf(label)};
}

std::string LabelOf(mlir::Location location) {
  const auto named = location->findInstanceOf<mlir::NameLoc>();
  return named ? named.getName().str() : "";
}

mlir::Location Labelled(mlir::MLIRContext* context, llvm::StringRef label) {
  return mlir::NameLoc::get(mlir::StringAttr::get(context, label));
}

mlir::Location JoinLocations(llvm::ArrayRef<mlir::Location> locations) {
  const llvm::SmallSetVector<mlir::Location, 8> distinct(locations.begin(), locations.end());
  const std::string label = JoinLabels(llvm::map_to_vector(distinct, LabelOf));
  mlir::Location first = locations.front();
  if (label.empty()) return first;
  if (auto named = mlir::dyn_cast<mlir::NameLoc>(first)) first = named.getChildLoc();
  return mlir::NameLoc::get(mlir::StringAttr::get(first.getContext(), label), first);
}

mlir::Location WholeLocation(mlir::Operation* op) {
  llvm::SmallVector<mlir::Location> locations;
  op->walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation* inner) {
    if (inner == op || !inner->hasTrait<mlir::OpTrait::IsTerminator>()) {
      locations.push_back(inner->getLoc());
    }
  });
  return JoinLocations(locations);
}

}  // namespace lathe
