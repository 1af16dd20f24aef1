#include "api/driver/transcript.h"

#include "codegen/cpu/disassembler.h"
#include "codegen/gpu/emitters.h"
#include "codegen/listing.h"
#include "ir/kernel.h"
#include "ir/origin.h"
#include "ir/printing.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "support/status.h"

namespace lathe {
namespace {

std::string FormOf(const GpuTarget& gpu) {
  return gpu.api == Api::kCuda ? "ptx" : gpu.api == Api::kVulkan ? "spirv" : "msl";
}

// What a type has between its angle brackets.
std::string Parameters(mlir::Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return llvm::StringRef(text).split('<').second.rsplit('>').first.str();
}

std::vector<Transcript::Node> Nodes(mlir::func::FuncOp function) {
  std::vector<Transcript::Node> nodes;
  llvm::DenseMap<mlir::Operation*, int64_t> indices;
  for (mlir::Operation& op : function.getOps()) {
    if (graph::IsResource(&op) || op.getNumResults() == 0) continue;
    Transcript::Node node = {op.getName().stripDialect().str(), OriginOf(&op).label,
                             Parameters(op.getResult(0).getType())};
    if (auto call = mlir::dyn_cast<kernel::CallOp>(op)) node.op = call.getCallee();
    llvm::SetVector<mlir::Value> operands;  // A dump may start with fused ops, which have regions.
    op.walk<mlir::WalkOrder::PreOrder>(
        [&](mlir::Operation* inner) { operands.insert_range(inner->getOperands()); });
    for (const mlir::Value operand : operands) {
      if (mlir::isa<graph::WeightType>(operand.getType())) {
        if (auto weight = graph::StoredWeight(operand)) {
          node.tensors.emplace_back(weight.getName(), Parameters(operand.getType()));
        }
      } else if (auto cache = operand.getDefiningOp<graph::CacheOp>()) {
        node.tensors.emplace_back(cache.getName(), Parameters(operand.getType()));
      } else if (indices.contains(operand.getDefiningOp())) {
        node.inputs.push_back(indices.at(operand.getDefiningOp()));
      }
    }
    indices[&op] = std::ssize(nodes);
    nodes.push_back(std::move(node));
  }
  return nodes;
}

}  // namespace

absl::StatusOr<Transcript> Transcript::Of(const Program& program) {
  Transcript transcript;
  for (const Kernel& kernel : program.kernels) {
    Code& code = transcript.kernels[kernel.name].emplace_back();
    if (kernel.device == 0) {
      code = {"asm", cpu::Disassemble(program, kernel)};
      continue;
    }
    ASSIGN_OR_RETURN(const GpuTarget gpu, GpuTarget::Parse(program.gpus[kernel.device - 1]));
    code.form = FormOf(gpu);
    for (const Stage& stage : kernel.stages) {
      const bool binary = gpu.api == Api::kVulkan;
      ASSIGN_OR_RETURN(const std::string text, binary ? DisassembleSpirv(stage.code) : stage.code);
      code.text += Cat(binary ? ";" : "//", " kernel ", stage.name, '\n', text, '\n');
    }
  }
  return transcript;
}

absl::Status Transcript::AddPass(const std::string& pass, const std::string& level, double seconds,
                                 mlir::ModuleOp module) {
  if (const auto functions = module.getOps<mlir::func::FuncOp>();
      steps.empty() && !functions.empty()) {
    graph = Nodes(*functions.begin());
  }
  if (level == "plan") {
    for (kernel::DefineOp define : module.getOps<kernel::DefineOp>()) {
      kernels[define.getSymName().str()] = {{"kernel", PrintOp(define)}};
    }
  }
  Step& step = steps.emplace_back(Step{pass, level, seconds});
  module.walk([&](mlir::Operation*) { ++step.ops; });
  ASSIGN_OR_RETURN(step.text, PrintView(module, {.fold = true}));
  return absl::OkStatus();
}

absl::Status Transcript::AddListings(const Emitted& emitted, std::span<const GpuTarget> gpus,
                                     int threads) {
  std::set<std::string, std::less<>> wanted = {"llvm", "asm"};
  for (const GpuTarget& gpu : gpus) wanted.insert({"simt", FormOf(gpu)});
  for (const std::string_view form : kListingForms) {
    if (!wanted.contains(form)) continue;
    ASSIGN_OR_RETURN(const Listing listing, List(emitted, gpus, threads, form));
    for (const auto& [kernel, functions] : llvm::zip(emitted.program.kernels, listing.kernels)) {
      if (functions.empty()) continue;
      std::string& text = kernels[kernel.name].emplace_back(Code{std::string(form)}).text;
      for (const size_t i : llvm::drop_end(functions, kernel.twin.size())) {
        text += listing.functions[i].text + '\n';
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace lathe
