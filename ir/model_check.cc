#include "ir/model_check.h"

#include "ir/decisions.h"
#include "ir/fused.h"
#include "ir/streaming.h"
#include "llvm/Support/Regex.h"

namespace lathe {
namespace {

using mlir::LogicalResult;
using mlir::func::FuncOp;

constexpr std::array<llvm::StringRef, 3> kPorts = {"tokens", "positions", "wanted rows"};
constexpr int64_t kLargestNumber = std::numeric_limits<int32_t>::max();

bool IsWithin(mlir::Attribute attribute, int64_t least, int64_t most) {
  auto number = mlir::dyn_cast_if_present<mlir::IntegerAttr>(attribute);
  return number && number.getType().isSignlessInteger(64) && number.getInt() >= least &&
         number.getInt() <= most;
}

LogicalResult CheckAttributes(mlir::Operation* op, const ModelStage& stage) {
  const bool placed = stage.placed && mlir::isa<FuncOp>(op->getParentOp()) &&
                      !mlir::isa<kernel::CallOp>(op) && !graph::IsResource(op);
  for (const mlir::NamedAttribute attribute : op->getAttrDictionary()) {
    const llvm::StringRef name = attribute.getName();
    const mlir::Attribute value = attribute.getValue();
    if (!op->getInherentAttr(name) && (name != kernel::kDevice || !placed) &&
        (name != kernel::kArithmetic || !placed || !mlir::isa<mlir::StringAttr>(value))) {
      return op->emitOpError() << "cannot have the attribute " << name << " here";
    }
    const bool device = name == kernel::kDevice || name == "device";
    const int64_t most = device ? stage.gpus : kLargestNumber;
    if ((device || mlir::isa<mlir::IntegerAttr>(value)) && !IsWithin(value, 0, most)) {
      return op->emitOpError() << "needs " << name << " to be from 0 to " << most;
    }
  }
  return mlir::success();
}

// A kernel's name becomes a symbol, beside those of the subroutines that kernels share.
LogicalResult CheckName(kernel::DefineOp define) {
  static const llvm::Regex identifier("^[A-Za-z_][A-Za-z0-9_]*$");
  static const llvm::Regex reserved(
      "^((decode|load|pack|prepare|quantize|stream[0-9]*|tile[0-9]+|unpack)_[a-z]+[0-9]|"
      "table[0-9A-F]|latent_block_|attention_(row|tiles)_)");
  if (!identifier.match(define.getSymName())) {
    return define.emitOpError("needs a name of letters, digits and underscores");
  }
  if (!reserved.match(define.getSymName())) return mlir::success();
  return define.emitOpError("has the name of a generated subroutine; choose another");
}

LogicalResult CheckPlace(mlir::Operation* op, const ModelStage& stage) {
  const llvm::StringRef dialect = op->getName().getDialectNamespace();
  if (mlir::isa<FuncOp, kernel::DefineOp>(op) != mlir::isa<mlir::ModuleOp>(op->getParentOp()) ||
      (dialect != "graph" && dialect != "kernel" && !mlir::isa<FuncOp, mlir::func::ReturnOp>(op))) {
    return op->emitOpError(
        "cannot be here: a module holds functions and kernels, and those hold "
        "ops of the graph and kernel dialects");
  }
  if (auto define = mlir::dyn_cast<kernel::DefineOp>(op)) {
    if (failed(CheckName(define))) return mlir::failure();
  }
  return CheckAttributes(op, stage);
}

LogicalResult CheckSignature(FuncOp function, const ModelStage& stage) {
  const llvm::StringRef name = function.getName();
  if (stage.split ? !llvm::is_contained({"prefill", "decode", "greedy"}, name)
                  : name != "forward") {
    return function.emitError() << "@" << name << " is never run; this stage has only "
                                << (stage.split ? "@prefill, @decode and @greedy" : "@forward");
  }
  const size_t ports = name == "prefill" ? 3 : 2;
  if (function.getNumArguments() == ports &&
      llvm::all_of(function.getArgumentTypes(), graph::IsIndices) &&
      function.getNumResults() == 1 && function.getBody().hasOneBlock() &&
      (name == "greedy" ? graph::IsIndices : graph::IsRows)(function.getResultTypes()[0])) {
    return mlir::success();
  }
  return function.emitError() << "@" << name << " must be one block that takes "
                              << llvm::ArrayRef(kPorts).take_front(ports)
                              << " as tensor<?xi32>, and gives "
                              << (name == "greedy" ? "choices as that too" : "rows of logits");
}

// Follows a function's values through its calls and regions.
class Flow {
 public:
  struct CacheUse {
    graph::CacheOp op;
    int64_t device;
  };

  Flow(const ModelStage& stage, const mlir::SymbolTable& symbols, int64_t max_context)
      : stage_(stage), symbols_(symbols), max_context_(max_context) {}

  LogicalResult Check(FuncOp function) {
    for (const mlir::BlockArgument port : function.getArguments()) {
      facts_[port] = {.source = port, .rows = port.getArgNumber() == 2 ? kWanted : kAll};
    }
    for (mlir::Operation& op : function.front().without_terminator()) {
      const bool port = mlir::isa<graph::FeaturesOp, graph::TapOp>(op);
      if (failed(port ? Port(&op) : graph::IsResource(&op) ? Resource(&op) : Launch(&op))) {
        return mlir::failure();
      }
    }
    mlir::Operation* end = function.front().getTerminator();
    const mlir::Value result = end->getOperand(0);
    if (!result.getDefiningOp() || !result.hasOneUse()) {
      return end->emitOpError("needs a value that an op computes, and that nothing else uses");
    }
    if (function.getName() != "prefill" || facts_[result].rows == kWanted) return mlir::success();
    return end->emitOpError("needs the logits of the wanted rows, which graph.take_rows picks");
  }

  const std::map<llvm::StringRef, CacheUse>& caches() const { return caches_; }

 private:
  // Which of a step's rows a value has. What comes from weights alone is the same in any.
  enum Rows : uint8_t { kAny, kAll, kWanted };

  struct Fact {
    mlir::Value source;  // The port, or the result of the innermost op that made it.
    graph::CacheOp cache;
    Rows rows = kAny;
    int64_t device = 0;
    int64_t size = 1;  // About how many ops its code has, within one kernel.
  };

  LogicalResult Resource(mlir::Operation* op) {
    auto cache = mlir::dyn_cast<graph::CacheOp>(op);
    facts_[op->getResult(0)] = {op->getResult(0), cache, cache ? kAll : kAny};
    auto convert = mlir::dyn_cast<graph::ConvertOp>(op);
    if (!convert) return mlir::success();
    // A weight loads in one step, from its stored format to its last.
    const Format* from = &convert.getInput().getType().format();
    graph::WeightOp stored = graph::StoredWeight(convert.getInput());
    if (stored && from != &stored.getType().format() && from != &convert.getType().format()) {
      return op->emitOpError("changes a weight's format a second time; convert the stored one");
    }
    if (llvm::is_contained<int64_t>({0, 1, 8, 16, 32}, convert.getType().getPanel())) {
      return mlir::success();
    }
    return op->emitOpError("needs a panel of 1, 8, 16 or 32");
  }

  LogicalResult Port(mlir::Operation* op) {
    if (auto tap = mlir::dyn_cast<graph::TapOp>(op)) {
      if (!graph::IsTask(tap.getInput().getDefiningOp()) &&
          facts_[tap.getInput()].rows != kWanted) {
        return mlir::success();
      }
      return op->emitOpError("needs rows that an op computes, and not only the wanted ones");
    }
    if (!llvm::hasSingleElement(op->getBlock()->getOps<graph::FeaturesOp>()) || op->use_empty()) {
      return op->emitOpError("must be the function's only one, and have a use");
    }
    facts_[op->getResult(0)] = {.source = op->getResult(0), .rows = kAll};
    return mlir::success();
  }

  LogicalResult Launch(mlir::Operation* op) {
    const llvm::SmallVector<mlir::Value> inputs = kernel::UsedValues(op);
    mlir::Operation* core = op;
    if (auto call = mlir::dyn_cast<kernel::CallOp>(op)) {
      auto define = symbols_.lookup<kernel::DefineOp>(call.getCallee());
      core = define.core();
      for (auto [argument, input] :
           llvm::zip(define.getBody()->getArguments(), op->getOperands())) {
        const Fact fact = facts_[input];
        facts_[argument] = fact;
      }
    }
    const bool fetches = mlir::isa<graph::FetchOp>(op);
    if (fetches && !graph::KeepsSlotsApart(op->getResult(0))) {
      return op->emitOpError(
          "streams experts of which one needs what another has made; give their matmuls the ids of "
          "graph.route");
    }
    const int64_t device = fetches ? facts_[inputs[0]].device : kernel::DeviceOf(core);
    Rows rows = kAny;
    for (const mlir::Value input : inputs) rows = std::max(rows, facts_[input].rows);
    for (const mlir::Value input : inputs) {
      if (failed(Input(op, core, input, rows, device))) return mlir::failure();
    }
    if (rows != kWanted && op->getParentOfType<FuncOp>().getName() == "prefill" &&
        (mlir::isa<graph::FilterOp>(core) || graph::AppendsWanted(core))) {
      return op->emitOpError("works on a block, so it needs the rows that graph.take_rows picks");
    }
    if (failed(Visit(core, op))) return mlir::failure();
    for (auto [inner, outer] : llvm::zip(core->getResults(), op->getResults())) {
      const Fact fact = facts_[inner];
      facts_[outer] = {fact.source, fact.cache, rows, device};
      if (graph::IsIndices(outer.getType()) &&
          (!outer.hasOneUse() || !mlir::isa<mlir::func::ReturnOp>(*outer.user_begin()))) {
        return op->emitOpError("gives choices, which can only be returned");
      }
    }
    return mlir::success();
  }

  LogicalResult Input(mlir::Operation* op, mlir::Operation* core, mlir::Value input, Rows rows,
                      int64_t device) {
    Fact fact = facts_[input];
    const bool takes = mlir::isa<graph::TakeRowsOp>(core) && graph::IsRows(input.getType());
    const bool scores = graph::IsScores(input.getType());
    if (takes && fact.rows == kWanted) return op->emitOpError("takes the wanted rows twice");
    if (!takes && (scores || graph::IsRows(input.getType())) && rows == kWanted &&
        fact.rows == kAll) {
      return op->emitOpError("mixes all rows with the wanted ones, which graph.take_rows picks");
    }
    if ((takes || scores) && fact.device != device) {
      return op->emitOpError() << "must be on device " << fact.device << ", where its input is";
    }
    if (!fact.cache) return mlir::success();
    if (rows == kWanted && !mlir::isa<kernel::AttentionOp>(core) &&
        !overwritten_.contains(fact.cache) && !graph::AppendsWanted(core)) {
      return op->emitOpError("uses a cache, so it needs all rows and not only the wanted ones");
    }
    const llvm::StringRef name = fact.cache.getName();
    const CacheUse first = caches_.try_emplace(name, CacheUse{fact.cache, device}).first->second;
    if (first.op != fact.cache) return fact.cache.emitError() << "there are two caches " << name;
    if (first.device == device) return mlir::success();
    return op->emitOpError() << "must be on device " << first.device << ", where " << name << " is";
  }

  LogicalResult Visit(mlir::Operation* op, mlir::Operation* launch) {
    // A kernel computes a value again for each reading of it.
    constexpr int64_t kLargestCode = 4096;
    Fact fact;
    for (mlir::OpOperand& use : op->getOpOperands()) {
      Fact operand = facts_[use.get()];
      if (const std::string fault = Fault(use, operand); !fault.empty()) {
        mlir::InFlightDiagnostic error = launch->emitError();
        if (auto call = mlir::dyn_cast<kernel::CallOp>(launch))
          error << "in " << call.getCalleeAttr() << ", ";
        return error << op->getName() << " " << fault;
      }
      if (operand.cache) fact.cache = operand.cache;
      fact.size += operand.size * Readings(use);
    }
    if (op->hasTrait<graph::RowLocal>() && fact.size > kLargestCode) {
      return op->emitOpError(
          "ends too long a chain of row ops for one kernel; shorten the chain, "
          "or leave out the passes that fuse it");
    }
    for (mlir::OpResult result : op->getResults()) {
      const bool moved = mlir::isa<graph::TakeRowsOp, graph::FetchOp>(op);
      facts_[result] = {
          .source = moved ? facts_.lookup(op->getOperand(0)).source : result,
          .cache = mlir::isa<graph::CacheType>(result.getType()) ? fact.cache : nullptr,
          .size = fact.size};
    }
    for (mlir::Region& region : op->getRegions()) {
      for (mlir::Operation& inner : region.front().without_terminator()) {
        if (failed(Visit(&inner, launch))) return mlir::failure();
      }
    }
    for (auto [result, inner] : llvm::zip(op->getResults(), kernel::YieldedValues(op))) {
      const Fact made = facts_[inner];
      facts_[result] = made;
    }
    return mlir::success();
  }

  static int64_t Readings(mlir::OpOperand& use) {
    if (use.getOperandNumber() > 0) return 1;
    return llvm::TypeSwitch<mlir::Operation*, int64_t>(use.getOwner())
        .Case<graph::RopeOp, graph::RmsNormOp, graph::CenterOp>([](auto) { return 2; })
        .Case([](graph::CombineOp combine) { return graph::Width(combine.getShares()); })
        .Case([](graph::TakeColumnsOp) { return 16; })
        .Default(int64_t{1});
  }

  // Why the op cannot have this operand, or empty.
  std::string Fault(mlir::OpOperand& use, Fact fact) {
    mlir::Operation* op = use.getOwner();
    const mlir::Type type = use.get().getType();
    mlir::Operation* maker = fact.source ? fact.source.getDefiningOp() : nullptr;
    if (auto weight = mlir::dyn_cast<graph::WeightType>(type)) return WeightFault(op, weight);
    if (graph::IsIndices(type)) return PortFault(op, mlir::cast<mlir::BlockArgument>(fact.source));
    if (fact.cache) {
      const std::string name = fact.cache.getName().str();
      if (graph::AppendsWanted(op)) {
        if (maker != fact.cache && overwritten_.insert(fact.cache).second) return "";
        return "with `wanted` must be the second append to " + name;
      }
      if (!mlir::isa<graph::AppendOp, graph::ConvolveOp, graph::DeltaRuleOp>(op)) {
        return maker == fact.cache ? "reads " + name + " before graph.append has added to it" : "";
      }
      return changed_.insert(fact.cache).second ? "" : "changes " + name + " a second time";
    }
    if (auto indexer = llvm::dyn_cast_if_present<kernel::IndexerOp>(maker)) {
      if (mlir::isa<graph::TopPositionsOp>(op) &&
          std::cmp_greater_equal(graph::Width(op->getResult(0)), indexer.getTopK())) {
        return "";
      }
      return "reads an indexer's scores, which serve only a graph.top_positions as wide as top_k";
    }
    const auto is = [&](mlir::Value operand) { return use.get() == operand; };
    const bool routed =
        llvm::isa_and_present<graph::RouteOp>(maker) && maker->getResult(0) == fact.source;
    const bool selected = llvm::isa_and_present<graph::TopPositionsOp>(maker);
    return llvm::TypeSwitch<mlir::Operation*, const char*>(op)
        .Case<graph::MatmulOp, kernel::FusedMatmulOp>([&](auto matmul) {
          return is(matmul.getIds()) && !routed ? "needs the ids that graph.route gives" : "";
        })
        .Case<graph::KeepOp, kernel::LatentAttentionOp>([&](auto reader) {
          return is(reader.getSelection()) && !selected ? "needs what graph.top_positions selects"
                                                        : "";
        })
        .Default("");
  }

  std::string PortFault(mlir::Operation* op, mlir::BlockArgument port) const {
    auto embed = mlir::dyn_cast<graph::EmbedOp>(op);
    if (embed && port.getArgNumber() == 1) {
      if (embed.getTable().getType().getRows() >= max_context_) return "";
      return "has a table with fewer rows than graph.max_context has positions";
    }
    const size_t needed = embed ? 0 : mlir::isa<graph::TakeRowsOp>(op) ? 2 : 1;
    if (port.getArgNumber() == needed) return "";
    return ("needs the " + kPorts[needed] + ", not the " + kPorts[port.getArgNumber()]).str();
  }

  std::string WeightFault(mlir::Operation* op, graph::WeightType type) const {
    const bool multiplies = mlir::isa<graph::MatmulOp, kernel::FusedMatmulOp>(op);
    if (type.getMatrices() > 1 && !multiplies) return "cannot take a stack of matrices";
    if (!stage_.packed) return "";
    graph::WeightType needed = type.With("f32", mlir::isa<graph::ConvolveOp>(op) ? 16 : 1);
    if (multiplies || mlir::isa<graph::EmbedOp>(op)) {
      const bool on_cpu = kernel::DeviceOf(op) == 0;
      if (on_cpu && !mlir::isa<kernel::FusedMatmulOp>(op)) return "";
      needed = type.With(type.getFormatName(), on_cpu ? stage_.cpu_panel : stage_.gpu_panel);
    }
    if (type == needed) return "";
    std::string fault;
    llvm::raw_string_ostream(fault) << "needs its weight as " << needed << " on this device, not "
                                    << type << "; graph.convert changes the layout";
    return fault;
  }

  const ModelStage& stage_;
  const mlir::SymbolTable& symbols_;
  int64_t max_context_;
  llvm::DenseMap<mlir::Value, Fact> facts_;
  std::map<llvm::StringRef, CacheUse> caches_;
  llvm::DenseSet<mlir::Operation*> changed_;
  llvm::DenseSet<mlir::Operation*> overwritten_;  // By a block.
};

// The width of the features or 0, and then those of the taps.
llvm::SmallVector<int64_t> PortWidths(FuncOp function) {
  llvm::SmallVector<int64_t> widths = {0};
  for (graph::FeaturesOp features : function.getOps<graph::FeaturesOp>()) {
    widths[0] = graph::Width(features.getResult());
  }
  for (graph::TapOp tap : graph::TapsOf(function.front())) {
    widths.push_back(graph::Width(tap.getInput()));
  }
  return widths;
}

// Any phase may continue a sequence that another began. Only prefill has places of its own.
LogicalResult CheckAlike(FuncOp function, const Flow& flow, FuncOp other, const Flow& others) {
  const bool same_places = function.getName() != "prefill" && other.getName() != "prefill";
  for (auto [name, use] : flow.caches()) {
    const auto found = others.caches().find(name);
    if (found == others.caches().end() ||
        graph::CacheOp(found->second.op).getType() != use.op.getType() ||
        (same_places && found->second.device != use.device)) {
      return use.op.emitError() << "@" << other.getName() << " must use the cache " << name
                                << " too, with this type" << (same_places ? " and device" : "");
    }
  }
  if (PortWidths(function) != PortWidths(other)) {
    return function.emitError() << "its features and taps must be those of @" << other.getName();
  }
  if (function.getName() == "greedy" || other.getName() == "greedy" ||
      function.getResultTypes() == other.getResultTypes()) {
    return mlir::success();
  }
  return function.emitError() << "its logits must be as wide as those of @" << other.getName();
}

}  // namespace

LogicalResult CheckModel(mlir::ModuleOp module, const ModelStage& stage) {
  const mlir::Attribute max_context = module->getAttr(graph::kMaxContext);
  if (!IsWithin(max_context, 1, std::numeric_limits<int64_t>::max())) {
    return module.emitError() << "the module needs " << graph::kMaxContext << ", a positive i64";
  }
  const auto place = [&](mlir::Operation* op) -> mlir::WalkResult {
    return op == module ? mlir::success() : CheckPlace(op, stage);
  };
  if (failed(CheckDecisions(module)) ||
      module.walk<mlir::WalkOrder::PreOrder>(place).wasInterrupted()) {
    return mlir::failure();
  }
  const mlir::SymbolTable symbols(module);
  for (const char* name :
       {stage.split ? "prefill" : "forward", stage.split ? "decode" : "forward"}) {
    if (!symbols.lookup<FuncOp>(name))
      return module.emitError("the module has no function @") << name;
  }
  std::vector<std::pair<FuncOp, Flow>> phases;
  for (FuncOp function : module.getOps<FuncOp>()) {
    Flow flow(stage, symbols, mlir::cast<mlir::IntegerAttr>(max_context).getInt());
    if (failed(CheckSignature(function, stage)) || failed(flow.Check(function))) {
      return mlir::failure();
    }
    for (const auto& [other, others] : phases) {
      if (failed(CheckAlike(function, flow, other, others)) ||
          failed(CheckAlike(other, others, function, flow))) {
        return mlir::failure();
      }
    }
    phases.emplace_back(function, std::move(flow));
  }
  return mlir::success();
}

}  // namespace lathe
