#include "api/driver.h"

#include <mutex>

#include "absl/strings/str_join.h"
#include "api/driver_options.h"
#include "codegen/cpu/machine_code.h"
#include "codegen/gpu/device_code.h"
#include "codegen/passes.h"
#include "codegen/program_builder.h"
#include "frontends/models/import.h"
#include "ir/simt/simt.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "runtime/devices/thread_pool.h"
#include "support/status.h"

namespace lathe {
namespace {

using Module = mlir::OwningOpRef<mlir::ModuleOp>;

std::string Text(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream out(text);
  module.print(out, mlir::OpPrintingFlags().assumeVerified());
  return text;
}

}  // namespace

void RegisterCompiler(mlir::DialectRegistry& registry) {
  registry.insert<mlir::func::FuncDialect, plan::PlanDialect, kernel::KernelDialect,
                  graph::GraphDialect, simt::SimtDialect>();
  static std::once_flag registered;
  std::call_once(registered, [] {
    mlir::registerCanonicalizer();
    registerLathePasses();
    registerCodegenPasses();
  });
}

struct Compilation::State {
  ResolvedOptions options;
  Placement placement;
  mlir::MLIRContext context;
  Module graph;

  std::vector<GpuTarget> Gpus() const {
    std::vector<GpuTarget> targets;
    for (const Placement::Gpu& gpu : placement.gpus) targets.push_back(gpu.target);
    return targets;
  }

  std::vector<PipelineStep> Steps() const {
    const auto each_gpu = [&](auto value) {
      return absl::StrJoin(placement.gpus, ",", [&](std::string* out, const Placement::Gpu& gpu) {
        *out += Cat(value(gpu));
      });
    };
    const char* plain = options.optimize ? "" : " plain";
    PipelineOptions pipeline = {
        .optimize = options.optimize,
        .quantize = options.quantize,
        .greedy = options.greedy,
        .panel = options.target->panel(),
        .gpu_panel = kGpuPanel,
        .schedules = {Cat("schedule-cpu{target=", options.target->name, plain, "}")}};
    if (options.f32_prefill) pipeline.place = "place{f32-prefill}";
    if (!placement.gpus.empty()) {
      pipeline.place = Cat(
          "place{prefill=", placement.prefill, " decode=", placement.decode,
          " f32-prefill=", options.f32_prefill ? "true" : "false", " context=", placement.context,
          placement.chunk > 0 ? Cat(" chunk=", placement.chunk) : "",
          options.cpu_experts ? " cpu-experts" : "",
          " memory=", each_gpu(std::mem_fn(&Placement::Gpu::memory)),
          " largest=", each_gpu(std::mem_fn(&Placement::Gpu::max_allocation)), "}");
      pipeline.schedules.push_back(
          Cat("schedule-gpu{targets=", each_gpu([](const auto& gpu) { return gpu.target.Name(); }),
              " attention=", options.attention, plain, "}"));
    }
    return Pipeline(pipeline);
  }

  // Runs the pipeline to the end of a level.
  absl::StatusOr<Module> Lower(std::string_view level, const Observer& observer = nullptr) {
    std::string errors;
    const mlir::ScopedDiagnosticHandler handler(
        &context, [&](mlir::Diagnostic& diagnostic) { errors += diagnostic.str(); });
    Module module = graph->clone();
    if (observer) observer("00-import", Text(*module));
    bool reached = level == "import";
    for (const auto& [index, step] : llvm::enumerate(Steps())) {
      if (reached && step.level != level) break;
      reached = step.level == level;
      mlir::PassManager passes(&context);
      if (failed(mlir::parsePassPipeline(step.pass, passes)) || failed(passes.run(*module))) {
        return absl::InternalError(Cat("the pass ", step.pass, " failed: ", errors));
      }
      const std::string name = step.pass.substr(0, step.pass.find('{'));
      if (observer) observer(Cat(index < 9 ? "0" : "", index + 1, "-", name), Text(*module));
    }
    return module;
  }

  absl::StatusOr<Emitted> Emit(const Observer& observer = nullptr) {
    ASSIGN_OR_RETURN(const Module plan, Lower("plan", observer));
    cpu::PrepareContext(context);
    if (!placement.gpus.empty()) gpu::PrepareContext(context);
    return EmitProgram(*plan, *options.target, options.instructions, Gpus());
  }
};

Compilation::Compilation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Compilation::Compilation(Compilation&&) noexcept = default;
Compilation& Compilation::operator=(Compilation&&) noexcept = default;
Compilation::~Compilation() = default;

absl::StatusOr<Compilation> Compilation::Import(const Checkpoint& checkpoint,
                                                const CompileOptions& options,
                                                const Placement& placement) {
  auto state = std::make_unique<State>();
  state->placement = placement;
  ASSIGN_OR_RETURN(state->options, Resolve(options));
  mlir::DialectRegistry registry;
  RegisterCompiler(registry);
  state->context.appendDialectRegistry(registry);
  state->context.loadAllAvailableDialects();
  mlir::Builder types(&state->context);
  mlir::Type cache = state->options.kv == "f16" ? types.getF16Type() : types.getF32Type();
  if (state->options.kv == "q8") cache = types.getI8Type();
  ASSIGN_OR_RETURN(state->graph, ImportGraph(checkpoint, cache));
  return Compilation(std::move(state));
}

std::string Compilation::CacheKey() const {
  std::string key = Cat(CompilerBuild(), '\n', Text(*state_->graph));
  for (const PipelineStep& step : state_->Steps()) key += step.pass + '\n';
  for (const std::string& feature : state_->options.instructions.features) key += feature + '\n';
  for (const Decision& decision : state_->options.decisions) key += decision.choice + decision.why;
  return key;
}

absl::StatusOr<Program> Compilation::Compile(const Observer& observer) const {
  ASSIGN_OR_RETURN(Emitted emitted, state_->Emit(observer));
  ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(0));
  ASSIGN_OR_RETURN(cpu::Image image, cpu::CompileToImage(*emitted.cpu_functions, threads.count));
  Program& program = emitted.program;
  program.code = std::move(image.bytes);
  RETURN_IF_ERROR(gpu::Compile(*emitted.gpu_functions, state_->Gpus(), threads.count, program));
  for (Kernel& kernel : program.kernels) {
    if (kernel.device != 0) continue;
    for (Stage& stage : kernel.stages) stage.entry = image.symbols.at(stage.name);
  }
  program.functions = std::move(image.symbols);
  const std::vector<Decision>& first = state_->options.decisions;
  program.decisions.insert(program.decisions.begin(), first.begin(), first.end());
  return std::move(program);
}

absl::StatusOr<std::string> Compilation::Print(std::string_view stage) const {
  if (stage == "llvm" || stage == "asm") {
    ASSIGN_OR_RETURN(const Emitted emitted, state_->Emit());
    return (stage == "llvm" ? cpu::PrintLlvm : cpu::PrintAssembly)(*emitted.cpu_functions);
  }
  if (llvm::is_contained({"simt", "ptx", "spirv", "msl"}, stage)) {
    ASSIGN_OR_RETURN(const Emitted emitted, state_->Emit());
    ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(0));
    return gpu::Print(*emitted.gpu_functions, state_->Gpus(), threads.count, emitted.program,
                      stage);
  }
  if (!llvm::is_contained({"import", "graph", "kernel", "plan"}, stage)) {
    return Invalid("there is no stage '", stage, "'; use import, graph, kernel, plan, llvm, asm, ",
                   "simt, ptx, spirv or msl");
  }
  ASSIGN_OR_RETURN(const Module module, state_->Lower(stage));
  return Text(*module);
}

}  // namespace lathe
