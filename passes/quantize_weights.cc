#include "passes/quantize_weights.h"

#include "ir/decisions.h"
#include "ir/formats/choice.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "support/quantize_request.h"

namespace lathe {

#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "passes/passes.h.inc"

bool BearsRounding(graph::WeightOp weight) {
  const auto rounds = [](mlir::Operation* user) {
    auto matmul = mlir::dyn_cast<graph::MatmulOp>(user);
    return matmul ? !matmul.getExact() : mlir::isa<graph::EmbedOp>(user);
  };
  return weight.getType().getRows() > 1 && llvm::all_of(weight->getUsers(), rounds);
}

bool IsTable(graph::WeightOp weight) {
  return llvm::any_of(weight->getUsers(), llvm::IsaPred<graph::EmbedOp>);
}

namespace {

// Only changes types. The quantizer supplies the values, as the weights are loaded.
struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void runOnOperation() override {
    if (!CanQuantizeTo(format.getValue())) {
      getOperation().emitError() << "cannot quantize to " << format;
      return signalPassFailure();
    }
    FormatChoice choice(*FindFormat(format.getValue()));
    for (graph::WeightOp weight : Collect<graph::WeightOp>(getOperation())) {
      if (!BearsRounding(weight)) continue;
      const graph::WeightType type = weight.getType();
      const Format* target = choice.Choose(type.format(), type.getWidth(), IsTable(weight));
      if (target != nullptr) Convert(weight, *target);
    }
    for (const Decision& decision : choice.Decisions()) Record(getOperation(), decision);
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
