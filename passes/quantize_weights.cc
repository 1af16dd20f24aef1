#include "ir/decisions.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "passes/passes.h.inc"

namespace {

bool BearsRounding(mlir::Operation* user) {
  auto matmul = mlir::dyn_cast<graph::MatmulOp>(user);
  return matmul ? !matmul.getExact() : mlir::isa<graph::EmbedOp>(user);
}

// Only changes types. The values are converted at load, by a kernel made for the two formats.
struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void runOnOperation() override {
    const Format* target = FindFormat(format.getValue());
    if (target == nullptr || target->fit == Fit::kNone) {
      getOperation().emitError() << "cannot quantize to " << format;
      return signalPassFailure();
    }
    int converted = 0;
    int small = 0;
    int misfit = 0;
    for (graph::WeightOp weight : Collect<graph::WeightOp>(getOperation())) {
      const graph::WeightType type = weight.getType();
      if (type.getRows() == 1 || &type.format() == target) continue;
      if (!llvm::all_of(weight->getUsers(), BearsRounding)) continue;
      if (type.getWidth() % target->block_values != 0) {
        ++misfit;
      } else if (type.format().Bytes(type.getWidth()) <= target->Bytes(type.getWidth())) {
        ++small;
      } else {
        Convert(weight, *target);
        ++converted;
      }
    }
    Record(getOperation(), {"quantization", Cat(converted, " matrices become ", target->name),
                            "--quantize asked for it"});
    const auto kept = [&](int count, const std::string& why) {
      if (count == 0) return;
      Record(getOperation(), {"quantization", Cat(count, " matrices stay as stored"), why,
                              /*fallback=*/true});
    };
    kept(small, Cat("they are no larger than ", target->name, " already"));
    kept(misfit, Cat(target->name, " needs widths that are multiples of ", target->block_values));
  }

  static void Convert(graph::WeightOp weight, const Format& target) {
    const graph::WeightType to = weight.getType().With(target.name, 0);
    mlir::OpBuilder builder(weight->getNextNode());
    auto convert = graph::ConvertOp::create(builder, weight.getLoc(), to, weight.getResult());
    weight.getResult().replaceAllUsesExcept(convert, convert);
  }
};

}  // namespace
}  // namespace lathe
