#include "tests/devices/simt_compiler.h"

#include "mlir/Parser/Parser.h"
#include "support/status.h"

namespace lathe {

decltype(Backend::compile) SimtCompiler(decltype(&EmitPtx) emit,
                                        void (*prepare)(mlir::MLIRContext&)) {
  return [=](std::string_view text, std::string_view target_name) -> absl::StatusOr<Stage> {
    ASSIGN_OR_RETURN(const GpuTarget target, GpuTarget::Parse(target_name));
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    context.loadDialect<simt::SimtDialect>();
    if (prepare != nullptr) prepare(context);
    const auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
    if (!module) return Invalid("this is no valid kernel:\n", text);
    auto kernel = mlir::cast<simt::KernelOp>(module.get().getBody()->front());
    Stage stage{.name = kernel.getSymName().str()};
    stage.scratch_bytes = kernel.getSharedBytes();
    stage.threads = kernel.getThreads();
    ASSIGN_OR_RETURN(stage.code, emit(kernel, target));
    return stage;
  };
}

}  // namespace lathe
