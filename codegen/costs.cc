#include "codegen/costs.h"

#include "codegen/cpu/dot.h"
#include "codegen/cpu/kernels.h"
#include "codegen/slots.h"

namespace lathe {
namespace {

bool IsMatmul(mlir::Operation* op) { return mlir::isa<kernel::FusedMatmulOp, graph::MatmulOp>(op); }

// Of a stack, only the matrices that a row's slots take count.
int64_t WeightsPerRow(mlir::Operation* matmul, graph::WeightType weight) {
  return emit::Slots(matmul).count * weight.getRows() * weight.getWidth();
}

std::string Arithmetic(kernel::DefineOp matmul, graph::WeightType weight, const cpu::Target& cpu) {
  if (const auto chosen = matmul.getArithmetic()) return chosen->str();
  auto fused = mlir::dyn_cast<kernel::FusedMatmulOp>(matmul.core());
  if (!fused || cpu::InF32(fused)) return "f32";
  return cpu::Dot::For(weight.format(), cpu)->shape().arithmetic;
}

}  // namespace

Cost CostOf(kernel::DefineOp define, const cpu::Target& cpu) {
  mlir::Operation* core = define.core();
  Cost cost{define.getArithmetic().value_or("f32").str()};
  int64_t width = 0;
  for (const mlir::TypeRange types : {define.inputTypes(), define.outputTypes()}) {
    for (const mlir::Type type : llvm::make_filter_range(types, graph::IsRows)) {
      width = graph::Width(type);
      cost.row_bytes += 4 * width;
    }
  }
  for (const mlir::Type type : core->getOperandTypes()) {
    if (auto weight = mlir::dyn_cast<graph::WeightType>(type)) {
      if (IsMatmul(core)) {
        const int64_t count = WeightsPerRow(core, weight);
        // The coarsest of the weights'.
        if (const std::string own = Arithmetic(define, weight, cpu);
            own == "int8" || cost.arithmetic == "f32") {
          cost.arithmetic = own;
        }
        cost.weight_bytes += weight.format().Bytes(count);
        cost.row_operations += 2 * count;
      } else {
        cost.row_bytes += weight.format().Bytes(weight.getWidth());
      }
    } else if (graph::IsState(type)) {
      cost.state_bytes += 2 * plan::PageBytes(mlir::cast<graph::CacheType>(type));
    } else if (auto cache = mlir::dyn_cast<graph::CacheType>(type);
               cache && !mlir::isa<graph::AppendOp>(core)) {
      cost.page_bytes += plan::PageBytes(cache);
      cost.window = cache.getWindow();
      cost.position_operations += 2 * width;
    }
  }
  if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(core)) {
    cost.window = attention.getWindowAttr() ? attention.getWindowAttr().getInt() : 0;
  }
  if (auto latent = mlir::dyn_cast<kernel::LatentAttentionOp>(core)) {
    cost.position_operations = 2 * (2 * width + graph::Width(latent.getRotary()));
    if (latent.getSelection()) cost.window = graph::Width(latent.getSelection());
  } else if (auto indexer = mlir::dyn_cast<kernel::IndexerOp>(core)) {
    cost.position_operations = 2 * graph::Width(indexer.getQueries());
    cost.idle_positions = indexer.getTopKAttr().getInt();
  }
  return cost;
}

void CountWork(mlir::ModuleOp plan, const cpu::Target& cpu, Program& program) {
  const mlir::SymbolTable symbols(plan);
  std::map<std::string, int64_t> by_format;
  std::map<std::string, int64_t> by_arithmetic;
  for (plan::LaunchOp launch : symbols.lookup<plan::PhaseOp>("prefill").getOps<plan::LaunchOp>()) {
    auto define = symbols.lookup<kernel::DefineOp>(launch.getCallee());
    mlir::Operation* core = define.core();
    if (launch.getLookAhead() || !IsMatmul(core)) continue;
    for (const mlir::Type type : core->getOperandTypes()) {
      auto weight = mlir::dyn_cast<graph::WeightType>(type);
      if (!weight) continue;
      const int64_t count = WeightsPerRow(core, weight);
      (launch.getWanted() ? program.head_weights : program.layer_weights) += count;
      program.streamed_weight_bytes += weight.format().Bytes(count);
      by_format[weight.format().name] += count;
      by_arithmetic[Arithmetic(define, weight, cpu)] += count;
    }
  }
  if (by_format.empty()) by_format = by_arithmetic = {{"f32", 0}};
  program.precision = std::ranges::max_element(by_format, llvm::less_second())->first;
  program.arithmetic = std::ranges::max_element(by_arithmetic, llvm::less_second())->first;
}

}  // namespace lathe
