#include "codegen/program_builder.h"

#include <numeric>

#include "codegen/cpu/dot.h"
#include "codegen/cpu/kernels.h"
#include "codegen/gpu/kernels.h"
#include "codegen/passes.h"
#include "ir/decisions.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/status.h"

namespace lathe {
namespace {

using emit::Layout;

class ProgramBuilder {
 public:
  ProgramBuilder(mlir::ModuleOp plan, const cpu::Target& target, Program& program)
      : plan_(plan), symbols_(plan), target_(target), program_(program) {}

  void AddCpuKernels() {
    for (kernel::DefineOp define : plan_.getOps<kernel::DefineOp>()) {
      if (define.getDevice() != 0) continue;
      Add(cpu::EmitKernel(define, target_));
      program_.row_multiple = std::lcm(program_.row_multiple, define.getSchedule()->getTileRows());
      program_.phases_differ |= define.getArithmetic().has_value();
    }
  }

  void AddGpuKernels(std::span<const GpuTarget> gpus) {
    for (kernel::DefineOp define : plan_.getOps<kernel::DefineOp>()) {
      if (define.getDevice() == 0) continue;
      Add(gpu::EmitKernel(define, gpus[define.getDevice() - 1]));
      program_.phases_differ = true;
    }
  }

  void AddWeights() {
    for (plan::LoadOp load : plan_.getOps<plan::LoadOp>()) {
      const graph::WeightType from = load.getStored();
      const graph::WeightType to = load.getLoaded();
      Weight weight{.source = load.getSource().str(),
                    .rows = from.getRows(),
                    .source_bytes = Layout::Of(from).Bytes(from.getRows(), from.getWidth()),
                    .bytes = Layout::Of(to).Bytes(to.getRows(), to.getWidth()),
                    .device = static_cast<int64_t>(load.getDevice()),
                    .format = to.format().name,
                    .panel = to.getPanel()};
      if (from != to) {
        weight.kernel = LoadKernel(from, to);
        weight.task_bytes = Layout::Of(to).Bytes(to.getPanel(), to.getWidth());
      }
      indices_[load.getSymName()] = std::ssize(program_.weights);
      program_.weights.push_back(weight);
    }
  }

  Phase ReadPhase(llvm::StringRef name) {
    auto op = symbols_.lookup<plan::PhaseOp>(name);
    if (!op) return {};
    Phase phase{static_cast<int64_t>(op.getRowBytes()), static_cast<int64_t>(op.getScoreBytes())};
    std::vector<Transfer> transfers;
    for (mlir::Operation& step : op.getOps()) {
      if (auto transfer = mlir::dyn_cast<plan::TransferOp>(step)) {
        const mlir::Value buffer = transfer.getBuffer();
        transfers.push_back({static_cast<int64_t>(transfer.getFromDevice()), Bind(buffer).value,
                             plan::RowBytes(buffer.getType())});
      } else if (auto launch = mlir::dyn_cast<plan::LaunchOp>(step)) {
        phase.launches.push_back({indices_.at(launch.getCallee()), launch.getWanted(),
                                  Bindings(launch, name == "prefill"),
                                  std::exchange(transfers, {})});
      }
    }
    return phase;
  }

  void CountWork() {
    std::map<std::string, int64_t> by_format;
    std::map<std::string, int64_t> by_arithmetic;
    for (plan::LaunchOp launch :
         symbols_.lookup<plan::PhaseOp>("prefill").getOps<plan::LaunchOp>()) {
      auto define = symbols_.lookup<kernel::DefineOp>(launch.getCallee());
      mlir::Operation* core = define.core();
      if (!mlir::isa<kernel::FusedMatmulOp, graph::MatmulOp>(core)) continue;
      for (const mlir::Type type : core->getOperandTypes()) {
        auto weight = mlir::dyn_cast<graph::WeightType>(type);
        if (!weight) continue;
        const int64_t count = weight.getRows() * weight.getWidth();
        (launch.getWanted() ? program_.head_weights : program_.layer_weights) += count;
        program_.streamed_weight_bytes += weight.format().Bytes(count);
        by_format[weight.format().name] += count;
        const std::string fastest =
            mlir::isa<graph::MatmulOp>(core)
                ? "f32"
                : cpu::Dot::For(weight.format(), target_)->shape().arithmetic;
        by_arithmetic[define.getArithmetic().value_or(fastest).str()] += count;
      }
    }
    program_.precision = std::ranges::max_element(by_format, llvm::less_second())->first;
    program_.arithmetic = std::ranges::max_element(by_arithmetic, llvm::less_second())->first;
  }

 private:
  void Add(Kernel kernel) {
    indices_[kernel.name] = std::ssize(program_.kernels);
    program_.kernels.push_back(std::move(kernel));
  }

  int64_t LoadKernel(graph::WeightType from, graph::WeightType to) {
    const std::string name =
        Cat("load_", Layout::Of(from).name(), "_to_", Layout::Of(to).name(), "_", to.getWidth());
    if (!indices_.contains(name)) Add(cpu::EmitLoad(name, from, to));
    return indices_.at(name);
  }

  std::vector<Binding> Bindings(plan::LaunchOp launch, bool prefill) {
    auto define = symbols_.lookup<kernel::DefineOp>(launch.getCallee());
    std::vector<Binding> bindings;
    for (const auto& [input, argument] :
         llvm::zip(launch.getInputs(), define.getBody()->getArguments())) {
      Binding& binding = bindings.emplace_back(Bind(input));
      if (auto cache = input.getDefiningOp<plan::PlanCacheOp>()) {
        binding.written = llvm::any_of(argument.getUsers(), llvm::IsaPred<graph::AppendOp>);
        CacheRegion& region = Region(cache);
        (prefill ? region.prefill : region.decode) = {kernel::DeviceOf(define), binding.value};
      }
    }
    for (const mlir::Value output : launch.getOutputs()) {
      Binding& binding = bindings.emplace_back(Bind(output));
      if (define.getWorkspace() > 0 && output == launch.getOutputs().back()) break;
      const bool rows = graph::IsRows(output.getType());
      if (!rows && binding.kind != Binding::Kind::kChoices) continue;
      binding.written = rows ? graph::Width(output) : 1;
      binding.stride = rows ? plan::RowBytes(output.getType()) : 4;
    }
    return bindings;
  }

  CacheRegion& Region(plan::PlanCacheOp cache) {
    const auto [entry, added] = caches_.try_emplace(cache.getName(), program_.caches.size());
    if (added) {
      program_.caches.push_back(
          {plan::PageBytes(cache.getType()), cache.getType().getElement().isF16()});
    }
    return program_.caches[entry->second];
  }

  Binding Bind(mlir::Value value) {
    using enum Binding::Kind;
    return llvm::TypeSwitch<mlir::Operation*, Binding>(value.getDefiningOp())
        .Case([](plan::BufferOp buffer) {
          return Binding{graph::IsScores(buffer.getType()) ? kScores : kRows,
                         buffer.getOffsetAttr().getInt()};
        })
        .Case(
            [](plan::PlanCacheOp cache) { return Binding{kCache, cache.getOffsetAttr().getInt()}; })
        .Case([&](plan::PlanWeightOp weight) {
          return Binding{kWeight, indices_.at(weight.getLoad())};
        })
        .Case([&](plan::PortOp port) {
          if (port.getName() == "tokens") return Binding{kTokens};
          if (port.getName() == "positions") return Binding{kPositions};
          if (port.getName() == "wanted") return Binding{kWanted};
          if (port.getName() == "choices") return Binding{kChoices};
          program_.vocabulary = graph::Width(port.getType());
          program_.logits_stride = plan::RowBytes(port.getType()) / 4;
          return Binding{kLogits};
        });
  }

  mlir::ModuleOp plan_;
  mlir::SymbolTable symbols_;
  const cpu::Target& target_;
  Program& program_;
  llvm::StringMap<int64_t> indices_;  // Of kernels and of weights, by their symbols.
  llvm::StringMap<size_t> caches_;
};

}  // namespace

Emitted EmitProgram(mlir::ModuleOp plan, const cpu::Target& cpu,
                    const emit::InstructionSet& instructions, std::span<const GpuTarget> gpus) {
  using emit::Emitter;
  Emitted emitted{{}, mlir::ModuleOp::create(plan.getLoc()), mlir::ModuleOp::create(plan.getLoc())};
  Program& program = emitted.program;
  ProgramBuilder builder(plan, cpu, program);
  {
    const Emitter kernels(*emitted.cpu_functions, instructions);
    builder.AddCpuKernels();
    if (!program.kernels.empty()) program.cpu_features = instructions.features;
  }
  {
    // Every GPU converts halves, which is all that the shared code asks of an instruction set.
    const Emitter kernels(*emitted.gpu_functions, {.features = {"f16c"}});
    builder.AddGpuKernels(gpus);
  }
  {
    // Weights are also packed where an artifact is compiled, which may be on a lesser CPU.
    const Emitter loads(*emitted.cpu_functions, {.tune = "generic", .suffix = ".any_cpu"});
    builder.AddWeights();
  }
  program.prefill = builder.ReadPhase("prefill");
  program.decode = builder.ReadPhase("decode");
  program.greedy = builder.ReadPhase("greedy");
  builder.CountWork();
  for (const GpuTarget& gpu : gpus) program.gpus.push_back(gpu.Name());
  program.target = gpus.empty() ? cpu.name : llvm::join(program.gpus, "+");
  const bool on_gpu = program.kernels[program.decode.launches.back().kernel].device > 0;
  program.decode_rows = on_gpu ? kGpuDecodeRows : kCpuDecodeRows;
  program.page_bytes = plan->getAttrOfType<mlir::DenseI64ArrayAttr>(plan::kPageBytes).asArrayRef();
  program.page_bytes.resize(1 + gpus.size());
  program.max_context = plan->getAttrOfType<mlir::IntegerAttr>(graph::kMaxContext).getInt();
  program.decisions = RecordedDecisions(plan);
  return emitted;
}

}  // namespace lathe
