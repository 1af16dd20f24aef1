#include "api/driver/dump.h"

#include "absl/strings/str_join.h"
#include "ir/plan.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/IR/Verifier.h"
#include "support/names.h"

namespace lathe {
namespace {

using mlir::LogicalResult;

constexpr llvm::StringLiteral kSteps = "graph.passes";
constexpr llvm::StringLiteral kPartial = "graph.partial";

// MLIR recurses at every bracket, alias and affine operator, the last of which no dump has. Gives
// the first place that may lie too deep, or null.
const char* TooDeep(llvm::StringRef text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  std::map<llvm::StringRef, int> alias_depths;
  llvm::StringRef defined;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("->")) {
      ++i;
    } else if (text.substr(i).starts_with("//")) {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text.substr(i).starts_with("affine_map") ||
               text.substr(i).starts_with("affine_set")) {
      return &text.data()[i];
    } else if (llvm::StringRef("#!%@").contains(text[i])) {
      const auto in_name = [](char c) {
        return llvm::isAlnum(c) || llvm::StringRef("_$.-").contains(c);
      };
      const llvm::StringRef name =
          text.substr(i, 1 + text.substr(i + 1).take_while(in_name).size());
      if (depth == 0 && text.substr(i + name.size()).ltrim().starts_with("=")) {
        alias_depths[defined = name] = 0;
      } else if (name != defined && alias_depths.contains(name)) {
        const int reach = alias_depths[name] + depth + 1;
        if (reach > kDeepest) return &text.data()[i];
        alias_depths[defined] = std::max(alias_depths[defined], reach);
      }
      i += name.size() - 1;
    } else if (llvm::StringRef("([{<").contains(text[i]) && ++depth > kDeepest) {
      return &text.data()[i];
    } else if (llvm::StringRef(")]}>").contains(text[i])) {
      depth = std::max(depth - 1, 0);
    }
  }
  return nullptr;
}

mlir::OwningOpRef<mlir::ModuleOp> Parse(llvm::StringRef text, const std::string& name,
                                        mlir::MLIRContext* context) {
  text.consume_front("\xEF\xBB\xBF");
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(text, name), {});
  text = source.getMemoryBuffer(source.getMainFileID())->getBuffer();
  const auto place = [&](const char* at) -> mlir::Location {
    const auto [line, column] = source.getLineAndColumn(llvm::SMLoc::getFromPointer(at));
    return mlir::FileLineColLoc::get(context, name, line, column);
  };
  const auto refuse = [&](const char* at, const char* why) {
    mlir::emitError(place(at), why);
    return nullptr;
  };
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return refuse(text.data(), "this is UTF-16; save it as UTF-8");
  }
  if (const size_t mark = text.find(kPartial); mark != llvm::StringRef::npos) {
    return refuse(&text.data()[mark],
                  "this dump is filtered or folded, so it is not the whole "
                  "model; dump it without --layer, --phase, --kernel and --fold");
  }
  if (const char* at = TooDeep(text)) {
    return refuse(at, *at == 'a' ? "a model has no affine maps or sets"
                                 : "brackets or aliases nest too deeply");
  }

  mlir::Block top;
  mlir::AsmParserState parsed;
  if (failed(parseAsmSourceFile(source, &top, {context, /*verifyAfterParse=*/false}, &parsed))) {
    return nullptr;
  }
  // The label that a dump gives an op has taken the place of its line and column.
  for (const auto& definition : parsed.getOpDefs()) {
    const mlir::Location at = place(definition.loc.Start.getPointer());
    auto label = mlir::dyn_cast<mlir::NameLoc>(definition.op->getLoc());
    definition.op->setLoc(label ? mlir::Location(mlir::NameLoc::get(label.getName(), at)) : at);
  }
  if (!llvm::hasSingleElement(top) || !mlir::isa<mlir::ModuleOp>(top.front())) {
    return refuse(text.data(), "expected one module, as `lathe inspect --stage graph` prints it");
  }
  auto module = mlir::cast<mlir::ModuleOp>(top.front());
  module->remove();
  return module;
}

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
std::string CacheKind(mlir::ModuleOp module) {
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

FirstError::FirstError(mlir::MLIRContext* context, std::string source)
    : handler_(context, [this, source = std::move(source)](mlir::Diagnostic& diagnostic) {
        if (!message_.empty() || diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error)
          return;
        auto at = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
        message_ =
            at ? Cat(at.getFilename().str(), ':', at.getLine(), ':', at.getColumn()) : source;
        message_ += Cat(": ", diagnostic.str());
      }) {}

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
  const FirstError error(context, options.ir_name);
  Dump dump = {Parse(options.ir.value_or(""), options.ir_name, context)};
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
  if (const std::string kv = CacheKind(*module); !kv.empty()) {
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
