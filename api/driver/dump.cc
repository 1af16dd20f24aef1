#include "api/driver/dump.h"

#include "absl/strings/str_join.h"
#include "api/driver/first_error.h"
#include "ir/parsing.h"
#include "ir/plan.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/Verifier.h"
#include "support/names.h"
#include "support/text_file.h"

namespace lathe {
namespace {

using mlir::LogicalResult;

constexpr llvm::StringLiteral kSteps = "graph.passes";

LogicalResult CheckWeight(graph::WeightOp op, const Checkpoint& checkpoint) {
  const auto found = checkpoint.tensors.find(op.getName().str());
  if (found == checkpoint.tensors.end()) {
    return op.emitError() << "the model has no tensor " << op.getName()
                          << "; give the model that the dump was made from";
  }
  const StoredTensor& tensor = found->second;
  const graph::WeightType type = op.getType();
  const auto sides = [](std::vector<int64_t> shape) {
    std::erase(shape, 1);
    return shape;
  };
  if (sides(tensor.shape) == sides({type.getMatrices(), type.getRows(), type.getWidth()}) &&
      tensor.format == &type.format() && tensor.panel == type.getPanel()) {
    return mlir::success();
  }
  return op.emitError() << "the model has " << op.getName() << " as "
                        << absl::StrJoin(tensor.shape, "x") << " in " << tensor.format->name
                        << ", not as " << type << "; give the model that the dump was made from";
}

LogicalResult ReadSteps(Dump& dump) {
  if (const mlir::Attribute steps = (*dump.module)->getAttr(kSteps)) {
    auto list = mlir::dyn_cast<mlir::ArrayAttr>(steps);
    for (const mlir::Attribute entry : list ? list.getValue() : steps) {
      auto text = mlir::dyn_cast<mlir::StringAttr>(entry);
      const auto [name, settings] = (text && list ? text.getValue() : "").split('{');
      const size_t index = PassIndex(name);
      if (index == kPasses.size()) {
        return dump.module->emitError() << kSteps << " must list passes, and has " << entry;
      }
      dump.done.push_back({index, settings.rtrim('}').str()});
      dump.passed = std::max(dump.passed, index + 1);
    }
  }
  // lathe-opt keeps no record, but the passes that cannot run twice leave their marks.
  const auto past = [&](std::string_view pass, bool marked) {
    if (marked) dump.passed = std::max(dump.passed, PassIndex(pass) + 1);
  };
  past("split-phases",
       !dump.module->lookupSymbol("forward") && dump.module->lookupSymbol("decode"));
  past("fuse-head", dump.passed > PassIndex("split-phases") && dump.module->lookupSymbol("greedy"));
  dump.module->walk([&](mlir::Operation* op) {
    auto convert = mlir::dyn_cast<graph::ConvertOp>(op);
    past("pack-weights",
         convert && (convert.getType().getPanel() > 0 || convert.getType().getStreamed()));
    past("outline-kernels", mlir::isa<kernel::DefineOp>(op));
    past("plan-memory", mlir::isa<plan::PhaseOp>(op));
  });
  if (dump.passed < kPasses.size()) return mlir::success();
  return dump.module->emitError("a plan cannot be compiled again; dump the graph or kernel stage");
}

bool UsesCpu(mlir::ModuleOp module) {
  return module
      .walk([](mlir::Operation* op) {
        const bool computes = mlir::isa<kernel::DefineOp>(op) ||
                              (op->getNumResults() > 0 && !graph::IsResource(op) &&
                               !mlir::isa<kernel::CallOp>(op) && !graph::IsTask(op));
        return computes && kernel::DeviceOf(op) == 0 ? mlir::WalkResult::interrupt()
                                                     : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

// The type of the caches of keys and values, as --kv names it. Empty if there are none.
std::string KvType(mlir::ModuleOp module) {
  llvm::SetVector<llvm::StringRef> kinds;
  module.walk([&](graph::CacheOp cache) {
    const mlir::Type element = cache.getType().getElement();
    if (cache.getType().holdsState()) return;
    kinds.insert(element.isF16() ? "f16" : element.isF32() ? "f32" : "q8");
  });
  return llvm::join(kinds, " and ");
}

llvm::SmallVector<llvm::StringRef> Words(llvm::StringRef settings) {
  llvm::SmallVector<llvm::StringRef> words;
  settings.split(words, ' ', -1, /*KeepEmpty=*/false);
  return words;
}

constexpr std::string_view kCpuFlags = "--cpu or --target";
constexpr std::string_view kDeviceFlags = "--device, --prefill-device or --target";

// What a pass's setting comes from.
std::string_view FlagOf(llvm::StringRef word) {
  const std::map<llvm::StringRef, std::string_view> flags = {{"format", "--quantize"},
                                                             {"f32-prefill", "--prefill-mode"},
                                                             {"cpu-experts", "--cpu-experts"},
                                                             {"attention", "--attention"},
                                                             {"plain", "-O0"},
                                                             {"memory", "--device-memory"},
                                                             {"largest", "--device-memory"},
                                                             {"context", "-c"},
                                                             {"chunk", "--chunk"},
                                                             {"panel", kCpuFlags},
                                                             {"target", kCpuFlags}};
  const auto found = flags.find(word.split('=').first);
  return found == flags.end() ? kDeviceFlags : found->second;
}

}  // namespace

void RecordStep(mlir::ModuleOp module, const PipelineStep& step) {
  llvm::SmallVector<mlir::Attribute> steps;
  if (auto earlier = module->getAttrOfType<mlir::ArrayAttr>(kSteps)) {
    for (auto text : earlier.getAsRange<mlir::StringAttr>()) {
      if (PassIndex(text.getValue().split('{').first) == step.index) return;
      steps.push_back(text);
    }
  }
  mlir::Builder builder(module);
  steps.push_back(builder.getStringAttr(step.Text()));
  module->setAttr(kSteps, builder.getArrayAttr(steps));
}

absl::StatusOr<Dump> Dump::Read(const CompileOptions& options, const Checkpoint& checkpoint,
                                mlir::MLIRContext* context) {
  if (!options.more_targets.empty()) {
    return Invalid(
        "--ir takes one --target, since an artifact's other targets read its weights as ",
        "the first one packs them; compile an artifact for each");
  }
  ASSIGN_OR_RETURN(const std::string text, DecodeText(options.ir.value_or(""), options.ir_name));
  const FirstError error(context, options.ir_name);
  Dump dump = {ParseModule(text, options.ir_name, context)};
  const auto check = [&](graph::WeightOp weight) -> mlir::WalkResult {
    return checkpoint.assumed ? mlir::success() : CheckWeight(weight, checkpoint);
  };
  if (!dump.module || failed(mlir::verify(*dump.module)) || failed(ReadSteps(dump)) ||
      dump.module->walk(check).wasInterrupted()) {
    return Invalid(error.message());
  }
  // A kernel has a schedule only for its calls.
  llvm::DenseSet<llvm::StringRef> called;
  dump.module->walk([&](kernel::CallOp call) { called.insert(call.getCallee()); });
  for (auto define : llvm::make_early_inc_range(dump.module->getOps<kernel::DefineOp>())) {
    if (!called.contains(define.getSymName())) define.erase();
  }
  return dump;
}

absl::Status Dump::Reconcile(const CompileOptions& options, const std::vector<PipelineStep>& steps,
                             std::vector<Decision>& decisions) const {
  const std::string& name = options.ir_name;
  const auto too_late = [&](std::string_view flag, const std::string& fact) {
    const std::string why = Cat(name, " ", fact, ", so this ", flag, " cannot apply; give the ",
                                "options that it was made with, or dump it again with these");
    // `auto` then tries its next device.
    return flag == kDeviceFlags ? absl::UnimplementedError(why) : Invalid(why);
  };
  const auto find = [](const std::vector<PipelineStep>& among, size_t index) {
    const auto step = std::ranges::find(among, index, &PipelineStep::index);
    return step == among.end() ? nullptr : &*step;
  };
  const auto decide = [&](const Decision& decision) {
    *std::ranges::find(decisions, decision.what, &Decision::what) = decision;
  };

  // Options that the dump was made with need not be repeated, but for where it runs.
  const bool uses_cpu = UsesCpu(*module);
  std::vector<std::string_view> skipped;
  for (size_t index = 0; index < passed; ++index) {
    const PassEntry& pass = kPasses[index];
    const PipelineStep* wanted = find(steps, index);
    const PipelineStep* ran = find(done, index);
    const std::string fact =
        ran ? Cat("was made with ", ran->Text()) : Cat("was made without ", pass.name);
    const auto asked = Words(wanted ? wanted->settings : llvm::StringRef());
    const auto had = Words(ran ? ran->settings : llvm::StringRef());
    if (!ran && !pass.needed.empty() && pass.when == PassEntry::kAlways) continue;
    for (const llvm::StringRef word : asked) {
      if (llvm::is_contained(had, word) || (FlagOf(word) == kCpuFlags && !uses_cpu)) continue;
      return too_late(FlagOf(word), Cat(fact, ", where the options ask for ", word.str()));
    }
    for (const llvm::StringRef word : had) {
      if (FlagOf(word) != kDeviceFlags || llvm::is_contained(asked, word)) continue;
      return too_late(kDeviceFlags, Cat(fact, ", where the options ask for the CPU"));
    }
    if (wanted && !ran) skipped.push_back(pass.name);
    if (ran &&
        llvm::is_contained(llvm::map_range(options.disabled_passes, NormalizeName), pass.name)) {
      return too_late("--disable-pass", fact);
    }
    if (ran && !wanted && pass.when == PassEntry::kIfOptimizing) return too_late("-O0", fact);
  }
  if (passed > PassIndex("fuse-head")) {
    const std::string head = mlir::ModuleOp(*module).lookupSymbol("greedy") ? "fused" : "logits";
    if (const std::string asked = NormalizeName(options.head); asked != "auto" && asked != head) {
      return too_late("--head", Cat("has the head of --head ", head));
    }
    decide({"head", head, Cat(name, " has it so")});
  }
  if (const std::string kv = KvType(*module); !kv.empty()) {
    if (!options.kv.empty() && NormalizeName(options.kv) != kv) {
      return too_late("--kv", Cat("has a KV cache of ", kv));
    }
    const bool less = !options.optimize && options.kv.empty() && kv != "f32";
    decide(
        {"KV cache", kv, Cat(name, " has it so", less ? ", though -O0 asks for f32" : ""), less});
  }
  decisions.push_back(
      {"IR", name,
       Cat("--ir asked for it; it resumes after ", passed > 0 ? kPasses[passed - 1].name : "import",
           skipped.empty() ? "" : ", and was made without ",
           absl::StrJoin(skipped, ", ", absl::StreamFormatter()))});
  return absl::OkStatus();
}

}  // namespace lathe
