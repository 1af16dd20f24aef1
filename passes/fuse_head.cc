#include "passes/passes.h"
#include "passes/rewriting.h"

namespace lathe {

#define GEN_PASS_DEF_FUSEHEAD
#include "passes/passes.h.inc"

namespace {

// Makes the terminator give the argmax of its logits.
void Choose(mlir::Operation* terminator, mlir::Location location) {
  mlir::OpBuilder builder(terminator);
  const mlir::Type choices = graph::IndicesType(builder.getContext());
  terminator->setOperand(
      0, graph::ArgmaxOp::create(builder, location, choices, terminator->getOperand(0)));
}

// Greedy decoding needs one number per row. In the head's epilogue, it costs no logits in memory.
struct FuseHead : impl::FuseHeadBase<FuseHead> {
  void runOnOperation() override {
    auto decode = getOperation().lookupSymbol<mlir::func::FuncOp>("decode");
    if (!decode || decode.isExternal() || decode.getNumResults() != 1 ||
        !graph::IsRows(decode.getResultTypes()[0])) {
      getOperation().emitError("has no function @decode that gives logits");
      return signalPassFailure();
    }
    mlir::func::FuncOp greedy = decode.clone();
    greedy.setName("greedy");
    getOperation().push_back(greedy);
    const mlir::Type choices = graph::IndicesType(&getContext());
    greedy.setType(mlir::FunctionType::get(&getContext(), greedy.getArgumentTypes(), choices));

    mlir::Operation* end = greedy.front().getTerminator();
    auto head = end->getOperand(0).getDefiningOp<kernel::FusedMatmulOp>();
    const mlir::Location location = end->getOperand(0).getLoc();
    if (!head || !head->hasOneUse() || head.getNumResults() != 1 || HasSlots(head))
      return Choose(end, location);
    Choose(head.getEpilogue().front().getTerminator(), location);
    head.getResult(0).setType(choices);
  }
};

}  // namespace
}  // namespace lathe
