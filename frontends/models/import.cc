#include "frontends/models/import.h"

#include "frontends/models/families.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> ImportGraph(const Checkpoint& checkpoint,
                                                              mlir::Type cache_element) {
  const std::map<std::string, Tensor (*)(GraphBuilder&, const ModelConfig&)> families = {
      {"deepseek", DeepSeek},
      {"dflash", DFlash},
      {"gemma3", Gemma3},
      {"gemma4", Gemma4},
      {"gpt2", Gpt2},
      {"gpt_oss", GptOss},
      {"llama", Llama},
      {"qwen35", Qwen35},
      {"qwen35_mtp", Qwen35Mtp},
      {"deepseek_mtp", DeepSeekMtp},
  };
  const ModelConfig& config = checkpoint.config;
  const auto family = families.find(config.family);
  const Equations* own = checkpoint.equations.get();
  if (!own && family == families.end()) {
    return absl::InternalError(Cat("no graph for ", config.family));
  }

  mlir::MLIRContext* context = cache_element.getContext();
  mlir::OpBuilder ops(context);
  const mlir::Location location = ops.getUnknownLoc();
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(location);
  (*module)->setAttr(graph::kMaxContext, ops.getI64IntegerAttr(config.max_context));

  ops.setInsertionPointToEnd(module->getBody());
  const mlir::Type indices = graph::IndicesType(context);
  const mlir::Type logits = graph::RowsType(context, config.vocabulary + config.block.rank);
  auto forward = mlir::func::FuncOp::create(ops, location, "forward",
                                            ops.getFunctionType({indices, indices}, logits));
  GraphBuilder builder(checkpoint, forward.addEntryBlock(), cache_element);
  const Tensor result = own ? own->build(builder) : family->second(builder, config);
  RETURN_IF_ERROR(WithContext(builder.Finish(), checkpoint.path));
  if (graph::TapsOf(forward.front()).size() < checkpoint.taps.size()) {
    return Invalid(checkpoint.path, " does not give the layers' outputs that the drafter reads; ",
                   "use a drafter that was made for this model, or --draft ngram");
  }
  ops.setInsertionPointToEnd(&forward.front());
  mlir::func::ReturnOp::create(ops, location, result.value);
  return module;
}

}  // namespace lathe
