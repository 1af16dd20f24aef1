#include "codegen/gpu/device_code.h"

#include "codegen/gpu/emitters.h"
#include "codegen/gpu/legalize.h"
#include "codegen/parallel.h"
#include "mlir/IR/Verifier.h"
#include "support/status.h"

namespace lathe::gpu {
namespace {

using Emit = llvm::function_ref<absl::StatusOr<std::string>(simt::KernelOp, const GpuTarget&)>;

absl::StatusOr<std::string> EmitCode(simt::KernelOp kernel, const GpuTarget& target) {
  return (target.api == Api::kCuda     ? EmitPtx
          : target.api == Api::kVulkan ? EmitSpirv
                                       : EmitMsl)(kernel, target);
}

absl::Status EmitAll(mlir::ModuleOp functions, std::span<const GpuTarget> targets, int threads,
                     Program& program, Emit emit) {
  std::vector<std::pair<Stage*, const GpuTarget*>> jobs;
  for (Kernel& kernel : program.kernels) {
    if (kernel.device == 0) continue;
    for (Stage* stage : AllStages(kernel)) jobs.emplace_back(stage, &targets[kernel.device - 1]);
  }
  const auto run = [&](Stage& stage, const GpuTarget& target) -> absl::Status {
    const mlir::OwningOpRef<simt::KernelOp> kernel = Legalize(functions, stage);
    if (failed(mlir::verify(*kernel))) return absl::InternalError("it is not valid simt code");
    ASSIGN_OR_RETURN(stage.code, emit(*kernel, target));
    return absl::OkStatus();
  };
  std::vector<absl::Status> results(jobs.size());
  emit::InParallel(jobs.size(), threads, [&](size_t i) {
    results[i] = WithContext(run(*jobs[i].first, *jobs[i].second), jobs[i].first->name);
  });
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

}  // namespace

void PrepareContext(mlir::MLIRContext& context) {
  context.loadDialect<simt::SimtDialect>();
  PrepareContextForPtx(context);
}

absl::Status Compile(mlir::ModuleOp functions, std::span<const GpuTarget> targets, int threads,
                     Program& program) {
  return EmitAll(functions, targets, threads, program, EmitCode);
}

absl::Status Print(mlir::ModuleOp functions, std::span<const GpuTarget> targets, int threads,
                   Program& program, std::string_view form) {
  const Api api = form == "ptx" ? Api::kCuda : form == "spirv" ? Api::kVulkan : Api::kMetal;
  const auto wanted = [&](const GpuTarget& target) { return form == "simt" || target.api == api; };
  if (llvm::none_of(targets, wanted)) {
    return Invalid("the stage ", form, " needs a --target such as ",
                   api == Api::kCuda ? "cuda:sm_90" : ApiName(api));
  }
  const auto print = [&](simt::KernelOp kernel,
                         const GpuTarget& target) -> absl::StatusOr<std::string> {
    std::string text;
    if (!wanted(target)) return text;
    if (form == "simt") {
      llvm::raw_string_ostream(text) << *kernel << '\n';
      return text;
    }
    ASSIGN_OR_RETURN(text, EmitCode(kernel, target));
    return api == Api::kVulkan ? DisassembleSpirv(text) : text;
  };
  return EmitAll(functions, targets, threads, program, print);
}

}  // namespace lathe::gpu
