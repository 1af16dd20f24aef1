#include "codegen/cpu/emit.h"

#include <numeric>

#include "codegen/cpu/dot.h"
#include "codegen/cpu/schedule.h"
#include "codegen/cpu/task.h"
#include "ir/decisions.h"
#include "llvm/ADT/TypeSwitch.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

class ProgramBuilder {
 public:
  ProgramBuilder(mlir::ModuleOp plan, const Target& target, Program& program)
      : plan_(plan), symbols_(plan), target_(target), program_(program) {}

  void AddKernels() {
    for (kernel::DefineOp define : plan_.getOps<kernel::DefineOp>()) {
      KernelEmitter emitter(define, target_);
      llvm::TypeSwitch<mlir::Operation*>(define.core())
          .Case([&](kernel::FusedMatmulOp op) { EmitMatmul(op, emitter); })
          .Case([&](kernel::AttentionOp op) { EmitAttention(op, emitter); })
          .Default([&](mlir::Operation* op) { EmitPlain(op, emitter); });
      indices_[define.getSymName()] = std::ssize(program_.kernels);
      program_.kernels.push_back(emitter.kernel());
      program_.row_multiple = std::lcm(program_.row_multiple, emitter.schedule().getTileRows());
    }
  }

  void AddWeights() {
    for (plan::LoadOp load : plan_.getOps<plan::LoadOp>()) {
      const graph::WeightType from = load.getStored();
      const graph::WeightType to = load.getLoaded();
      Weight weight{.source = load.getSource().str(),
                    .rows = from.getRows(),
                    .source_bytes = Layout::Of(from).Bytes(from.getRows(), from.getWidth()),
                    .bytes = Layout::Of(to).Bytes(to.getRows(), to.getWidth())};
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
    Phase phase{static_cast<int64_t>(op.getRowBytes()), static_cast<int64_t>(op.getScoreBytes())};
    for (plan::LaunchOp launch : op.getOps<plan::LaunchOp>()) {
      phase.launches.push_back({indices_.at(launch.getCallee()), launch.getWanted()});
      for (const mlir::Value operand : launch.getOperands()) {
        phase.launches.back().bindings.push_back(Bind(operand));
      }
    }
    return phase;
  }

  void CountWork() {
    std::map<std::string, int64_t> by_format;
    bool fused = false;
    for (plan::LaunchOp launch :
         symbols_.lookup<plan::PhaseOp>("prefill").getOps<plan::LaunchOp>()) {
      mlir::Operation* core = symbols_.lookup<kernel::DefineOp>(launch.getCallee()).core();
      if (!mlir::isa<kernel::FusedMatmulOp, graph::MatmulOp>(core)) continue;
      fused |= mlir::isa<kernel::FusedMatmulOp>(core);
      for (const mlir::Type type : core->getOperandTypes()) {
        auto weight = mlir::dyn_cast<graph::WeightType>(type);
        if (!weight) continue;
        const int64_t count = weight.getRows() * weight.getWidth();
        (launch.getWanted() ? program_.head_weights : program_.layer_weights) += count;
        program_.streamed_weight_bytes += weight.format().Bytes(count);
        by_format[weight.format().name] += count;
      }
    }
    program_.precision = std::ranges::max_element(by_format, llvm::less_second())->first;
    program_.arithmetic =
        fused ? Dot::For(*FindFormat(program_.precision), target_)->shape().arithmetic : "f32";
  }

 private:
  int64_t LoadKernel(graph::WeightType from, graph::WeightType to) {
    const std::string name =
        Cat("load_", from.format().name, "_to_", Layout::Of(to).name(), "_", to.getWidth());
    const auto [entry, added] = indices_.try_emplace(name, std::ssize(program_.kernels));
    if (added) {
      const Stage stage = EmitStage(name, 1, to.getPanel(), [&](Task& task) {
        For(task.first_row, task.first_row + to.getPanel(), 1, [&](Val row) {
          ConvertRow(from, to, task.Argument(0), task.Argument(1), row, task.rows, task.scratch);
        });
      });
      program_.kernels.push_back({name, {stage}});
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
        .Case(
            [](plan::PlanCacheOp cache) { return Binding{kCache, cache.getOffsetAttr().getInt()}; })
        .Case([&](plan::PlanWeightOp weight) {
          return Binding{kWeight, indices_.at(weight.getLoad())};
        })
        .Case([&](plan::PortOp port) {
          if (port.getName() == "tokens") return Binding{kTokens};
          if (port.getName() == "positions") return Binding{kPositions};
          if (port.getName() == "wanted") return Binding{kWanted};
          program_.vocabulary = graph::Width(port.getType());
          program_.logits_stride = plan::RowBytes(port.getType()) / 4;
          return Binding{kLogits};
        });
  }

  mlir::ModuleOp plan_;
  mlir::SymbolTable symbols_;
  const Target& target_;
  Program& program_;
  llvm::StringMap<int64_t> indices_;  // Of kernels and of weights, by their symbols.
};

}  // namespace

Emitted Emit(mlir::ModuleOp plan, const Target& target, const InstructionSet& instructions) {
  Emitted emitted{{.target = target.name, .cpu_features = instructions.features},
                  mlir::ModuleOp::create(plan.getLoc())};
  Program& program = emitted.program;
  ProgramBuilder builder(plan, target, program);
  {
    const Emitter kernels(*emitted.functions, instructions);
    builder.AddKernels();
  }
  {
    // Weights are also packed where an artifact is compiled, which may be on a lesser CPU.
    const Emitter loads(*emitted.functions, {.tune = "generic", .suffix = ".any_cpu"});
    builder.AddWeights();
  }
  program.prefill = builder.ReadPhase("prefill");
  program.decode = builder.ReadPhase("decode");
  builder.CountWork();
  program.decode_rows = kDecodeRows;
  program.page_bytes = plan->getAttrOfType<mlir::IntegerAttr>(plan::kPageBytes).getInt();
  program.max_context = plan->getAttrOfType<mlir::IntegerAttr>(graph::kMaxContext).getInt();
  program.decisions = RecordedDecisions(plan);
  return emitted;
}

}  // namespace lathe::cpu
