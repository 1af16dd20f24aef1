#include "codegen/program_builder.h"

#include <numeric>
#include <set>

#include "codegen/costs.h"
#include "codegen/cpu/kernels.h"
#include "codegen/gpu/kernels.h"
#include "codegen/identities.h"
#include "codegen/layout.h"
#include "codegen/passes.h"
#include "codegen/slots.h"
#include "ir/decisions.h"
#include "ir/origin.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "runtime/devices/cpu_features.h"
#include "support/status.h"

namespace lathe {
namespace {

using emit::Layout;

// Tells the runtime's probe what a kernel expects of the rows in this operand.
void DescribeInput(mlir::OpOperand& use, Binding& binding) {
  using enum Binding::Content;
  const auto holds = [&](mlir::Value value, Binding::Content content, int64_t limit) {
    if (use.get() != value) return;
    binding.stride = plan::RowBytes(value.getType());
    binding.content = content;
    binding.limit = limit;
  };
  llvm::TypeSwitch<mlir::Operation*>(use.getOwner())
      .Case([&](kernel::FusedMatmulOp op) { holds(op.getIds(), kIds, emit::Slots(op).matrices); })
      .Case<graph::SlotAddOp, graph::SlotMulOp>(
          [&](auto op) { holds(op.getIds(), kIds, op.getTable().getType().getRows()); })
      .Case([&](kernel::LatentAttentionOp op) {
        holds(op.getSelection(), kSelection, graph::Width(use.get()));
      })
      .Case([&](graph::DeltaRuleOp op) {
        holds(op.getDecay(), kFractions, 1);
        holds(op.getStrength(), kFractions, 1);
      });
}

Binding::Content ContentOf(mlir::OpResult result) {
  using enum Binding::Content;
  if (mlir::isa<graph::TopPositionsOp>(result.getOwner())) return kSelection;
  return mlir::isa<graph::RouteOp>(result.getOwner()) && result.getResultNumber() == 0 ? kIds
                                                                                       : kAny;
}

class ProgramBuilder {
 public:
  ProgramBuilder(mlir::ModuleOp plan, const cpu::Target& target, Program& program)
      : plan_(plan), symbols_(plan), target_(target), program_(program) {}

  void AddCpuKernels() {
    for (kernel::DefineOp define : plan_.getOps<kernel::DefineOp>()) {
      if (define.getDevice() != 0) continue;
      Add(cpu::EmitKernel(define, target_), define);
      program_.row_multiple =
          std::lcm(program_.row_multiple, cpu::RowMultiple(define.getScheduleAttr()));
      program_.phases_differ |= define.getArithmetic().has_value();
    }
  }

  void AddGpuKernels(std::span<const GpuTarget> gpus) {
    for (kernel::DefineOp define : plan_.getOps<kernel::DefineOp>()) {
      if (define.getDevice() == 0) continue;
      Add(gpu::EmitKernel(define, gpus[define.getDevice() - 1]), define);
      program_.phases_differ = true;
    }
  }

  void AddWeights() {
    std::map<int64_t, std::vector<std::string>> loaded;  // Labels, by kernel.
    for (plan::LoadOp load : plan_.getOps<plan::LoadOp>()) {
      const graph::WeightType to = load.getLoaded().Streamed(false);
      graph::WeightType from = load.getStored().Streamed(false);
      // The quantizer's blocks then stand in for the file's, and the kernel only packs them.
      if (to.format().quantized() && &to.format() != &from.format()) {
        from = to.With(to.getFormatName(), 0);
      }
      Weight weight{.source = load.getSource().str(),
                    .rows = from.getMatrices() * from.getRows(),
                    .source_bytes = Layout::BytesOf(from),
                    .bytes = Layout::BytesOf(to),
                    .device = static_cast<int64_t>(load.getDevice()),
                    .format = to.format().name,
                    .panel = to.getPanel(),
                    .streamed = load.getLoaded().getStreamed()};
      if (from != to) {
        weight.kernel = LoadKernel(from, to);
        loaded[weight.kernel].push_back(LabelOf(load.getLoc()));
        weight.task_bytes = Layout::Of(to).Bytes(cpu::LoadTaskRows(from, to), to.getWidth());
      }
      indices_[load.getSymName()] = std::ssize(program_.weights);
      program_.weights.push_back(weight);
    }
    for (const auto& [kernel, labels] : loaded) program_.kernels[kernel].label = JoinLabels(labels);
  }

  void ReadBlock() {
    auto settings = plan_->getAttrOfType<mlir::DictionaryAttr>(graph::kBlock);
    if (!settings) return;
    const auto number = [&](llvm::StringRef name) {
      auto found = settings.getAs<mlir::IntegerAttr>(name);
      return found ? found.getValue().getSExtValue() : 0;
    };
    program_.block = {number("rows"), number("mask_token"), number("candidates")};
    auto codebooks = plan_->getAttrOfType<mlir::DictionaryAttr>(graph::kCodebooks);
    if (!codebooks) return;
    for (const mlir::NamedAttribute codebook : codebooks) {
      auto value = mlir::dyn_cast<mlir::TypeAttr>(codebook.getValue());
      auto type = value ? mlir::dyn_cast<graph::WeightType>(value.getValue()) : nullptr;
      if (!type) continue;
      program_.block.codebooks.push_back(std::ssize(program_.weights));
      program_.weights.push_back({.source = codebook.getName().str(),
                                  .rows = type.getRows(),
                                  .source_bytes = Layout::BytesOf(type),
                                  .bytes = Layout::BytesOf(type),
                                  .format = type.format().name});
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
                                  Bindings(launch, name == "prefill"), std::exchange(transfers, {}),
                                  OriginOf(launch).label,
                                  static_cast<GuessForm>(launch.getLookAhead().value_or(0))});
      }
    }
    ReadTasks(op, phase);
    ReadPorts(op, phase);
    Identify(op, symbols_, program_, phase);
    return phase;
  }

 private:
  // Adds the fetches and the guesses to a phase that has its launches.
  void ReadTasks(plan::PhaseOp op, Phase& phase) {
    const auto launches = llvm::to_vector(op.getOps<plan::LaunchOp>());
    llvm::DenseMap<mlir::Value, ExpertIds> written;
    for (auto [index, launch] : llvm::enumerate(launches)) {
      plan::LaunchOp writer = launch;
      for (const auto [i, output] : llvm::enumerate(writer.getOutputs())) {
        written[output] = {.launch = static_cast<int64_t>(index),
                           .binding = static_cast<int64_t>(writer.getInputs().size() + i)};
      }
    }
    std::map<uint64_t, int64_t> layers;  // By the number of their fetch.
    for (plan::PlanFetchOp step : op.getOps<plan::PlanFetchOp>()) {
      const auto in_wave = [](plan::LaunchOp launch) { return launch.getWave(); };
      ExpertIds ids = written.at(step.getIds());
      const auto* first = std::find_if(launches.begin() + ids.launch, launches.end(), in_wave);
      const auto* end = std::find_if_not(first, launches.end(), in_wave);
      layers[step.getNumber()] = ids.layer = LayerIndex(step, {first, end});
      phase.fetches.push_back({ids, first - launches.begin(), end - launches.begin()});
    }
    for (plan::PlanGuessOp step : op.getOps<plan::PlanGuessOp>()) {
      ExpertIds ids = written.at(step.getIds());
      ids.layer = layers.at(step.getFetch());
      phase.guesses.push_back({ids, step.getTwoStep() ? GuessForm::kTwoStep : GuessForm::kOneStep});
    }
    std::ranges::sort(phase.guesses, {}, [](const Guess& guess) { return guess.ids.launch; });
  }

  void ReadPorts(plan::PhaseOp op, Phase& phase) {
    const auto port = [&](int64_t device, mlir::Value buffer) {
      return Port{device, Bind(buffer).value, plan::RowBytes(buffer.getType()),
                  graph::Width(buffer)};
    };
    for (plan::PlanFeaturesOp step : op.getOps<plan::PlanFeaturesOp>()) {
      std::set<int64_t> devices;
      for (mlir::Operation* user : step.getBuffer().getUsers()) {
        if (auto launch = mlir::dyn_cast<plan::LaunchOp>(user)) {
          devices.insert(program_.kernels[indices_.at(launch.getCallee())].device);
        }
      }
      for (const int64_t device : devices) phase.features.push_back(port(device, step.getBuffer()));
    }
    for (plan::PlanTapOp step : op.getOps<plan::PlanTapOp>()) {
      phase.taps.push_back(port(step.getFromDeviceAttr().getInt(), step.getBuffer()));
    }
  }

  int64_t LayerIndex(plan::PlanFetchOp fetch, llvm::ArrayRef<plan::LaunchOp> loop) {
    const int labelled = OriginOf(fetch).layer;
    ExpertLayer layer = {.layer = labelled >= 0 ? labelled : fetch.getNumberAttr().getInt(),
                         .used = graph::Width(fetch.getIds())};
    for (plan::LaunchOp launch : loop) {
      for (const mlir::Value input : launch.getInputs()) {
        if (!graph::IsStreamed(input.getType())) continue;
        const int64_t weight = Bind(input).value;
        if (!llvm::is_contained(layer.weights, weight)) layer.weights.push_back(weight);
        layer.device = program_.weights[weight].device;
        layer.experts = mlir::cast<graph::WeightType>(input.getType()).getMatrices();
      }
    }
    std::vector<ExpertLayer>& all = program_.expert_layers;
    const int64_t index =
        std::ranges::find(all, layer.weights, &ExpertLayer::weights) - all.begin();
    if (index == std::ssize(all)) all.push_back(std::move(layer));
    return index;
  }

  Kernel& Add(Kernel kernel) {
    indices_[kernel.name] = std::ssize(program_.kernels);
    return program_.kernels.emplace_back(std::move(kernel));
  }

  void Add(Kernel kernel, kernel::DefineOp define) {
    const std::string own = std::exchange(kernel.cost, CostOf(define, target_)).arithmetic;
    if (!own.empty()) kernel.cost.arithmetic = own;
    kernel.label = OriginOf(define).label;
    Add(std::move(kernel));
  }

  int64_t LoadKernel(graph::WeightType from, graph::WeightType to) {
    const int64_t rows = cpu::LoadTaskRows(from, to);
    const std::string name = Cat("load_", Layout::Of(from).name(), "_to_", Layout::Of(to).name(),
                                 "_", rows == to.getPanel() ? "" : Cat(rows, "x"), to.getWidth());
    if (!indices_.contains(name)) Add(cpu::EmitLoad(name, from, to));
    return indices_.at(name);
  }

  std::vector<Binding> Bindings(plan::LaunchOp launch, bool prefill) {
    auto define = symbols_.lookup<kernel::DefineOp>(launch.getCallee());
    std::vector<Binding> bindings;
    for (const auto& [input, argument] :
         llvm::zip(launch.getInputs(), define.getBody()->getArguments())) {
      Binding& binding = bindings.emplace_back(Bind(input));
      for (mlir::OpOperand& use : argument.getUses()) DescribeInput(use, binding);
      if (auto embed = mlir::dyn_cast<graph::EmbedOp>(define.core());
          embed && binding.kind == Binding::Kind::kTokens) {
        const int64_t rows = embed.getTable().getType().getRows();
        if (program_.token_limit == 0 || rows < program_.token_limit) program_.token_limit = rows;
      }
      if (auto cache = input.getDefiningOp<plan::PlanCacheOp>()) {
        CacheRegion& region = program_.caches[binding.value];
        (prefill ? region.prefill : region.decode) = {kernel::DeviceOf(define),
                                                      cache.getOffsetAttr().getInt()};
      }
    }
    for (const auto& [index, type] : llvm::enumerate(define.outputTypes())) {
      if (mlir::isa<graph::CacheType>(type))
        bindings[plan::ChangedInput(define, index)].written = 1;
    }
    for (const auto& [index, output] : llvm::enumerate(launch.getOutputs())) {
      Binding& binding = bindings.emplace_back(Bind(output));
      if (define.getWorkspace() > 0 && output == launch.getOutputs().back()) {
        program_.kernels[indices_.at(launch.getCallee())].workspace =
            plan::RowBytes(output.getType());
        break;
      }
      const bool choices = binding.kind == Binding::Kind::kChoices;
      binding.written = choices ? 1 : graph::Width(output);
      binding.stride = choices ? 4 : plan::RowBytes(output.getType());
      binding.content = ContentOf(define.core()->getResult(index));
    }
    return bindings;
  }

  int64_t RegionIndex(plan::PlanCacheOp cache) {
    const auto [entry, added] = caches_.try_emplace(cache.getName(), program_.caches.size());
    if (added) {
      const graph::CacheType type = cache.getType();
      program_.caches.push_back({.bytes = plan::PageBytes(type),
                                 .f16 = type.getElement().isF16(),
                                 .pool = plan::PoolOf(type),
                                 .window = type.getWindow(),
                                 .name = cache.getName().str(),
                                 .heads = type.getHeads(),
                                 .head_size = type.getHeadSize(),
                                 .keys = type.holdsKeys(),
                                 .int8 = type.getElement().isInteger()});
    }
    return entry->second;
  }

  Binding Bind(mlir::Value value) {
    using enum Binding::Kind;
    return llvm::TypeSwitch<mlir::Operation*, Binding>(value.getDefiningOp())
        .Case([](plan::BufferOp buffer) {
          return Binding{graph::IsScores(buffer.getType()) ? kScores : kRows,
                         buffer.getOffsetAttr().getInt()};
        })
        .Case([&](plan::PlanCacheOp cache) { return Binding{kCache, RegionIndex(cache)}; })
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
  llvm::StringMap<int64_t> caches_;
};

}  // namespace

Emitted EmitProgram(mlir::ModuleOp plan, const cpu::Target& cpu,
                    const emit::InstructionSet& instructions, std::span<const GpuTarget> gpus) {
  using emit::Emitter;
  Emitted emitted{{}, mlir::ModuleOp::create(plan.getLoc()), mlir::ModuleOp::create(plan.getLoc())};
  Program& program = emitted.program;
  ProgramBuilder builder(plan, cpu, program);
  const cpu::Target& baseline = *cpu::FindTarget(ArchitectureOf(instructions.features));
  {
    const Emitter kernels(*emitted.cpu_functions, instructions);
    builder.AddCpuKernels();
    program.cpu_features = program.kernels.empty() ? baseline.features : instructions.features;
  }
  {
    // Every GPU converts halves, which is all that the shared code asks of an instruction set.
    const Emitter kernels(*emitted.gpu_functions, {.features = {"f16c"}});
    builder.AddGpuKernels(gpus);
  }
  {
    // Weights are also packed where an artifact is compiled, which may be on a lesser CPU.
    const Emitter loads(
        *emitted.cpu_functions,
        {.features = baseline.features, .tune = baseline.tune, .suffix = ".any_cpu"});
    builder.AddWeights();
  }
  program.prefill = builder.ReadPhase("prefill");
  program.decode = builder.ReadPhase("decode");
  program.greedy = builder.ReadPhase("greedy");
  builder.ReadBlock();
  CountWork(plan, cpu, program);
  for (const GpuTarget& gpu : gpus) program.gpus.push_back(gpu.Name());
  program.target = gpus.empty() ? cpu.name : llvm::join(program.gpus, "+");
  const bool on_gpu = program.kernels[program.decode.launches.back().kernel].device > 0;
  program.decode_rows = on_gpu ? kGpuDecodeRows : kCpuDecodeRows;
  program.max_context = plan->getAttrOfType<mlir::IntegerAttr>(graph::kMaxContext).getInt();
  program.decisions = RecordedDecisions(plan);
  return emitted;
}

}  // namespace lathe
