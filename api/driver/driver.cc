#include "api/driver/driver.h"

#include <llvm-c/Core.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "api/driver/dump.h"
#include "api/driver/first_error.h"
#include "api/driver/options.h"
#include "api/driver/transcript.h"
#include "codegen/cpu/machine_code.h"
#include "codegen/gpu/device_code.h"
#include "codegen/listing.h"
#include "codegen/passes.h"
#include "codegen/program_builder.h"
#include "frontends/models/import.h"
#include "ir/model_check.h"
#include "ir/printing.h"
#include "ir/simt/simt.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/quantize_weights.h"
#include "runtime/devices/os.h"
#include "runtime/devices/thread_pool.h"
#include "support/cancellation.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe {
namespace {

using Module = mlir::OwningOpRef<mlir::ModuleOp>;

// Well above what a thread takes to generate code.
constexpr int64_t kThreadBytes = 256 << 20;

// LLVM cannot recover from a failed allocation, so a shortage must show before it runs.
absl::Status CheckRoom(int64_t bytes = kThreadBytes / 2) {
  if (Mapping::ForData(bytes).ok()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "out of memory: there is no room to run the compiler; free some memory or raise its limit, "
      "or run an artifact that was compiled elsewhere");
}

// As many as the CPUs allow, and `memory` unless that is 0.
absl::StatusOr<int> CompilerThreads(int64_t memory) {
  ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(0));
  int count = threads.count;
  if (memory > 0) count = std::clamp<int64_t>(memory / kThreadBytes, 1, count);
  while (count > 1 && !CheckRoom(count * kThreadBytes).ok()) count /= 2;
  RETURN_IF_ERROR(CheckRoom());
  return count;
}

// Quicker than PrintOp. In the generic form, since an op's own rounds the floats of an array.
std::string KeyText(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream out(text);
  module.print(out, mlir::OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo());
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

void ReleaseCompiler() {
  ReleaseLibrary(reinterpret_cast<const void*>(&LLVMGetVersion));
  ReleaseLibrary(reinterpret_cast<const void*>(&mlir::registerMLIRContextCLOptions));
}

struct Compilation::State {
  ResolvedOptions options;
  Placement placement;
  // MLIR ends the process if one of its own threads cannot start, so passes run on this one.
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  Module graph;
  double import_seconds = 0;
  // What a user wrote or edited is checked after every pass. Errors then go by this name.
  std::optional<std::string> untrusted;
  std::string text;   // With --ir.
  size_t passed = 0;  // How many of kPasses lie behind `graph`.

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
    // Defaults are left unsaid, so that a dump's settings can be compared with what is asked for.
    PipelineOptions pipeline = {options.optimize, options.disabled};
    const auto set = [&](std::string_view pass, bool wanted, const auto&... word) {
      if (!wanted) return;
      std::string& words = pipeline.settings[pass];
      words += Cat(words.empty() ? "" : " ", word...);
    };
    const bool gpu = !placement.gpus.empty();
    set("quantize-weights", !options.quantize.empty(), "format=", options.quantize);
    set("fuse-head", options.greedy, "");
    set("place", gpu, "prefill=", placement.prefill, " decode=", placement.decode);
    set("place", options.f32_prefill, "f32-prefill");
    set("place", gpu && options.cpu_experts, "cpu-experts");
    set("place",
        llvm::any_of(placement.gpus, [](auto& g) { return g.memory + g.max_allocation > 0; }),
        "memory=", each_gpu(std::mem_fn(&Placement::Gpu::memory)),
        " largest=", each_gpu(std::mem_fn(&Placement::Gpu::max_allocation)));
    set("place", gpu && placement.context > 0, "context=", placement.context);
    set("place", gpu && placement.chunk > 0, "chunk=", placement.chunk);
    set("pack-weights", true, "panel=", options.target->panel(), " gpu-panel=", kGpuPanel);
    set("schedule-cpu", true, "target=", options.target->name, options.optimize ? "" : " plain");
    set("schedule-gpu", gpu, "targets=", each_gpu([](auto& g) { return g.target.Name(); }),
        options.optimize ? "" : " plain");
    set("schedule-gpu", gpu && options.attention != "auto", "attention=", options.attention);
    return Pipeline(pipeline);
  }

  // A dump's new ops need kernels, and its kernels need their workspaces and their schedules
  // checked.
  bool Remains(const PipelineStep& step) const {
    return step.index >= passed || (step.entry().level == "kernel" && !step.entry().needed.empty());
  }

  // `behind` is how many of kPasses the module is past.
  mlir::LogicalResult Check(mlir::ModuleOp module, size_t behind) const {
    if (!untrusted || behind == kPasses.size()) return mlir::success();
    return CheckModel(module, {.split = behind > PassIndex("split-phases"),
                               .placed = behind > PassIndex("place"),
                               .packed = behind > PassIndex("pack-weights"),
                               .gpus = std::ssize(placement.gpus),
                               .cpu_panel = options.target->panel(),
                               .gpu_panel = kGpuPanel});
  }

  // Runs the pipeline to the end of a level.
  absl::StatusOr<Module> Lower(std::string_view level, const Observer& observer = nullptr,
                               Transcript* transcript = nullptr) {
    const auto last = std::ranges::find(kPasses.rbegin(), kPasses.rend(), level, &PassEntry::level);
    const size_t end = kPasses.rend() - last;
    if (passed > end) return Invalid(untrusted.value_or(""), " is already past the stage ", level);
    const FirstError error(&context, untrusted.value_or("the graph"));
    Module module = graph->clone();
    if (observer) observer(passed > 0 ? "00-resume" : "00-import", PrintOp(*module));
    if (transcript)
      RETURN_IF_ERROR(transcript->AddPass("import", "graph", import_seconds, *module));
    int number = 0;
    for (const PipelineStep& step : Steps()) {
      if (step.index >= end || !Remains(step)) continue;
      RETURN_IF_ERROR(CheckCancelled());
      const std::string_view name = step.entry().name;
      const Stopwatch watch;
      mlir::PassManager passes(&context);
      if (failed(mlir::parsePassPipeline(step.Text(), passes)) || failed(passes.run(*module)) ||
          failed(Check(*module, std::max(passed, step.index + 1)))) {
        if (untrusted) return Invalid(error.message(), " (in the pass ", name, ")");
        return absl::InternalError(Cat("the pass ", step.Text(), " failed on ", error.message()));
      }
      if (transcript) {
        RETURN_IF_ERROR(
            transcript->AddPass(step.Text(), Cat(step.entry().level), watch.seconds(), *module));
      }
      RecordStep(*module, step);
      if (observer)
        observer(absl::StrFormat("%02d-%s", ++number, std::string(name)), PrintOp(*module));
    }
    return module;
  }

  absl::StatusOr<Emitted> Emit(const Observer& observer = nullptr,
                               Transcript* transcript = nullptr) {
    ASSIGN_OR_RETURN(const Module plan, Lower("plan", observer, transcript));
    const Stopwatch watch;
    cpu::PrepareContext(context);
    if (!placement.gpus.empty()) gpu::PrepareContext(context);
    Emitted emitted = EmitProgram(*plan, *options.target, options.instructions, Gpus());
    context.enableMultithreading();  // Our threads share it as they generate code.
    if (transcript) transcript->steps.push_back({"emit loops", "code", watch.seconds()});
    return emitted;
  }
};

Compilation::Compilation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Compilation::Compilation(Compilation&&) noexcept = default;
Compilation& Compilation::operator=(Compilation&&) noexcept = default;
Compilation::~Compilation() = default;

absl::StatusOr<Compilation> Compilation::Import(const Checkpoint& checkpoint,
                                                const CompileOptions& options,
                                                const Placement& placement) {
  RETURN_IF_ERROR(CheckRoom());
  const Stopwatch watch;
  auto state = std::make_unique<State>();
  state->placement = placement;
  ASSIGN_OR_RETURN(state->options, Resolve(options));
  if (!checkpoint.quantization.empty()) state->options.quantize.clear();
  llvm::append_range(state->options.decisions, checkpoint.quantization);
  mlir::DialectRegistry registry;
  RegisterCompiler(registry);
  state->context.appendDialectRegistry(registry);
  state->context.loadAllAvailableDialects();
  mlir::Builder types(&state->context);
  mlir::Type cache = state->options.kv == "f16" ? types.getF16Type() : types.getF32Type();
  if (state->options.kv == "q8") cache = types.getI8Type();
  state->context.printOpOnDiagnostic(false);
  if (options.ir) {
    ASSIGN_OR_RETURN(Dump dump, Dump::Read(options, checkpoint, &state->context));
    RETURN_IF_ERROR(dump.Reconcile(options, state->Steps(), state->options.decisions));
    state->graph = std::move(dump.module);
    state->passed = dump.passed;
    state->text = *options.ir;
    state->untrusted = options.ir_name;
  } else {
    ASSIGN_OR_RETURN(state->graph, ImportGraph(checkpoint, cache));
    if (checkpoint.equations) state->untrusted = "the graph";
  }
  const FirstError error(&state->context, state->untrusted.value_or(""));
  if (failed(state->Check(*state->graph, state->passed))) return Invalid(error.message());
  state->import_seconds = watch.seconds();
  return Compilation(std::move(state));
}

std::string Compilation::CacheKey() const {
  std::string key =
      Cat(CompilerBuild(), '\n', state_->text.empty() ? KeyText(*state_->graph) : state_->text);
  for (const PipelineStep& step : state_->Steps()) key += step.Text() + '\n';
  for (const std::string& feature : state_->options.instructions.features) key += feature + '\n';
  for (const Decision& decision : state_->options.decisions) key += decision.choice + decision.why;
  return key;
}

std::vector<GraphMatrix> Compilation::Matrices() const {
  std::vector<GraphMatrix> matrices;
  state_->graph->walk([&](graph::WeightOp weight) {
    if (!BearsRounding(weight)) return;
    const graph::WeightType type = weight.getType();
    matrices.push_back({weight.getName().str(), type.getMatrices(), type.getRows(), type.getWidth(),
                        IsTable(weight)});
  });
  return matrices;
}

absl::StatusOr<Program> Compilation::Compile(const Observer& observer, Transcript* transcript,
                                             int64_t memory) const {
  ASSIGN_OR_RETURN(Emitted emitted, state_->Emit(observer, transcript));
  RETURN_IF_ERROR(CheckCancelled());
  ASSIGN_OR_RETURN(const int threads, CompilerThreads(memory));
  if (transcript) RETURN_IF_ERROR(transcript->AddListings(emitted, state_->Gpus(), threads));
  const Stopwatch watch;
  ASSIGN_OR_RETURN(cpu::Image image, cpu::CompileToImage(*emitted.cpu_functions, threads));
  Program& program = emitted.program;
  program.code = std::move(image.bytes);
  RETURN_IF_ERROR(gpu::Compile(*emitted.gpu_functions, state_->Gpus(), threads, program));
  for (Kernel& kernel : program.kernels) {
    if (kernel.device != 0) continue;
    for (Stage& stage : kernel.stages) stage.entry = image.symbols.at(stage.name);
  }
  program.functions = std::move(image.symbols);
  if (transcript) transcript->steps.push_back({"machine code", "code", watch.seconds()});
  const std::vector<Decision>& first = state_->options.decisions;
  program.decisions.insert(program.decisions.begin(), first.begin(), first.end());
  return std::move(program);
}

absl::StatusOr<std::string> Compilation::Print(std::string_view stage, const View& view) const {
  if (llvm::is_contained(kListingForms, stage)) {
    ASSIGN_OR_RETURN(const Emitted emitted, state_->Emit());
    ASSIGN_OR_RETURN(const int threads, CompilerThreads(0));
    ASSIGN_OR_RETURN(const Listing listing, List(emitted, state_->Gpus(), threads, stage));
    return PrintView(listing, emitted.program, view);
  }
  if (!llvm::is_contained({"import", "graph", "kernel", "plan"}, stage)) {
    return Invalid("there is no stage '", stage, "'; use import, graph, kernel, plan, llvm, asm, ",
                   "simt, ptx, spirv or msl");
  }
  ASSIGN_OR_RETURN(const Module module, state_->Lower(stage));
  return PrintView(*module, view);
}

}  // namespace lathe
