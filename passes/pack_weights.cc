#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_PACKWEIGHTS
#include "passes/passes.h.inc"

namespace {

struct PackWeights : impl::PackWeightsBase<PackWeights> {
  using Base::Base;

  void runOnOperation() override {
    for (graph::WeightOp weight : Collect<graph::WeightOp>(getOperation())) {
      auto convert =
          weight->hasOneUse() ? mlir::dyn_cast<graph::ConvertOp>(*weight->user_begin()) : nullptr;
      if (convert) {
        convert.getResult().setType(Choose(convert.getResult(), /*converted=*/true));
      } else if (const auto type = Choose(weight.getResult(), false); type != weight.getType()) {
        mlir::OpBuilder builder(weight->getNextNode());
        convert = graph::ConvertOp::create(builder, weight.getLoc(), type, weight.getResult());
        weight.getResult().replaceAllUsesExcept(convert, convert);
      }
    }
  }

  // One layout serves all users, so a tied head is held once. What only lookups and plain kernels
  // read stays where it lies in the file.
  graph::WeightType Choose(mlir::TypedValue<graph::WeightType> weight, bool converted) const {
    const auto with = [type = weight.getType()](llvm::StringRef format, int64_t rows) {
      return graph::WeightType::get(type.getContext(), type.getRows(), type.getWidth(), format,
                                    rows);
    };
    const llvm::StringRef format = weight.getType().getFormatName();
    if (llvm::any_of(weight.getUsers(), llvm::IsaPred<graph::AddOp, graph::MulOp>)) {
      return with("f32", 1);
    }
    if (llvm::any_of(weight.getUsers(), llvm::IsaPred<kernel::FusedMatmulOp>) && panel > 0) {
      return with(format, panel);
    }
    return converted ? with(format, 1) : weight.getType();
  }
};

}  // namespace
}  // namespace lathe
