#include "llvm/ADT/SetVector.h"
#include "mlir/IR/IRMapping.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "passes/waves.h"
#include "support/arithmetic.h"

namespace lathe {

#define GEN_PASS_DEF_PLANMEMORY
#include "passes/passes.h.inc"

namespace {

// First-fit offsets in a space that grows as needed.
class Arena {
 public:
  int64_t Take(int64_t bytes) {
    int64_t offset = 0;
    for (const auto& [begin, end] : taken_) {
      if (offset + bytes <= begin) break;
      offset = end;
    }
    taken_[offset] = offset + bytes;
    size_ = std::max(size_, offset + bytes);
    return offset;
  }
  void Free(int64_t offset) { taken_.erase(offset); }
  int64_t size() const { return size_; }

 private:
  std::map<int64_t, int64_t> taken_;
  int64_t size_ = 0;
};

// What the phases have in common: the loaded weights and the layout of each device's cache pages.
class Resources {
 public:
  explicit Resources(mlir::ModuleOp module) : symbols_(module) {}

  llvm::StringRef Load(mlir::TypedValue<graph::WeightType> weight, int64_t device,
                       mlir::Operation* before) {
    graph::WeightOp stored = graph::StoredWeight(weight);
    plan::LoadOp& load = loads_[{stored.getNameAttr(), weight.getType(), device}];
    if (!load) {
      mlir::OpBuilder builder(weight.getContext());
      load = plan::LoadOp::create(builder, stored.getLoc(), stored.getName(), stored.getName(),
                                  stored.getType(), weight.getType(), device);
      symbols_.insert(load, before->getIterator());
    }
    return load.getSymName();
  }

  int64_t Offset(graph::CacheOp cache, int64_t device) {
    int64_t& end = page_bytes_[{plan::PoolOf(cache.getType()), device}];
    const auto [entry, added] = caches_.try_emplace({cache.getName(), device}, end);
    if (added) end += RoundUp(plan::PageBytes(cache.getType()), 64);
    return entry->second;
  }

  // The runtime reads an expert's matrices together, so a stack must keep its company in each
  // phase.
  mlir::LogicalResult AddExperts(WaveLoop& loop) {
    Experts experts = {loop.fetch.getType(), {}};
    for (kernel::CallOp call : loop.calls) {
      for (const mlir::Value input : call.getInputs()) {
        if (!graph::IsStreamed(input.getType())) continue;
        experts.second.insert({graph::StoredWeight(input).getNameAttr(), input.getType(),
                               kernel::DeviceOf(Callee(call))});
      }
    }
    const auto height = [](const Loaded& stack) {
      return mlir::cast<graph::WeightType>(std::get<mlir::Type>(stack)).getMatrices();
    };
    for (const Loaded& stack : experts.second) {
      if (experts_.try_emplace(stack, experts).first->second == experts &&
          height(stack) == height(experts.second.front())) {
        continue;
      }
      return loop.fetch.emitOpError(
          "needs stacks of one height, and wherever one of them is streamed, the same stacks and "
          "as many ids");
    }
    return mlir::success();
  }

  const mlir::SymbolTable& symbols() const { return symbols_; }
  kernel::DefineOp Callee(kernel::CallOp call) {
    return symbols_.lookup<kernel::DefineOp>(call.getCallee());
  }

 private:
  using Loaded = std::tuple<mlir::Attribute, mlir::Type, int64_t>;  // A name, a layout, a device.
  using Experts = std::pair<mlir::Type, llvm::SetVector<Loaded>>;   // The ids, and the stacks.

  mlir::SymbolTable symbols_;
  llvm::DenseMap<Loaded, plan::LoadOp> loads_;
  llvm::DenseMap<Loaded, Experts> experts_;
  llvm::DenseMap<std::pair<llvm::StringRef, int64_t>, int64_t> caches_;
  std::map<std::pair<Pool, int64_t>, int64_t> page_bytes_;
};

class PhasePlanner {
 public:
  PhasePlanner(mlir::func::FuncOp function, Resources& resources)
      : function_(function), resources_(resources), builder_(function) {}

  mlir::LogicalResult Run() {
    mlir::FailureOr<std::vector<WaveLoop>> loops = FormWaveLoops(function_, resources_.symbols());
    if (failed(loops)) return mlir::failure();
    guessing_ = GuessingCalls(function_);

    const mlir::Location location = function_.getLoc();
    phase_ = plan::PhaseOp::create(builder_, location, function_.getName(), 0, 0);
    builder_.createBlock(&phase_.getSteps());
    for (auto [argument, name] : llvm::zip(function_.getArguments(), kPorts)) {
      places_.map(argument, plan::PortOp::create(builder_, location, argument.getType(), name));
      if (name == "wanted") on_wanted_rows_.insert(argument);
    }
    // The host writes features before the first launch, and reads taps after the last.
    for (graph::FeaturesOp features : function_.getOps<graph::FeaturesOp>()) {
      plan::PlanFeaturesOp::create(builder_, features.getLoc(), Place(features.getResult()));
    }
    for (graph::TapOp tap : graph::TapsOf(function_.front())) {
      tap->moveBefore(function_.front().getTerminator());
    }
    // Both names of fetched ids are one buffer.
    for (graph::FetchOp fetch : function_.getOps<graph::FetchOp>()) {
      fetch.getResult().replaceAllUsesWith(fetch.getIds());
    }
    auto loop = loops->begin();
    for (mlir::Operation* op = &function_.front().front(); op != nullptr; op = op->getNextNode()) {
      if (loop != loops->end() && op == loop->calls.front()) {
        if (failed(resources_.AddExperts(*loop))) return mlir::failure();
        Launch(loop->calls, /*waves=*/true);
        op = (loop++)->calls.back();
      } else if (auto call = mlir::dyn_cast<kernel::CallOp>(op)) {
        Launch(call, /*waves=*/false);
      } else if (loop != loops->end() && op == loop->fetch) {
        plan::PlanFetchOp::create(builder_, op->getLoc(), Place(loop->fetch.getIds()),
                                  loop->fetch.getNumber());
      } else if (auto guess = mlir::dyn_cast<graph::GuessOp>(op)) {
        plan::PlanGuessOp::create(builder_, op->getLoc(), Place(guess.getIds()), guess.getFetch(),
                                  guess.getTwoStep());
      } else if (auto tap = mlir::dyn_cast<graph::TapOp>(op)) {
        auto producer = tap.getInput().getDefiningOp<kernel::CallOp>();
        if (!producer) return tap.emitOpError("needs rows that a kernel computes");
        plan::PlanTapOp::create(builder_, op->getLoc(), Place(tap.getInput()),
                                kernel::DeviceOf(resources_.Callee(producer)));
      }
      if (graph::IsTask(op)) FreeUnlessUsed(op->getOperands(), op);
    }
    phase_.setRowBytes(rows_.size());
    phase_.setScoreBytes(scores_.size());
    return mlir::success();
  }

 private:
  static constexpr std::array<llvm::StringRef, 3> kPorts = {"tokens", "positions", "wanted"};

  // A later wave reads the loop's inputs again, and adds to all of its results. So those live from
  // before the first launch until after the last.
  void Launch(llvm::ArrayRef<kernel::CallOp> calls, bool waves) {
    device_ = kernel::DeviceOf(resources_.Callee(calls.front()));
    llvm::SetVector<mlir::Value> values;
    for (kernel::CallOp call : calls) {
      for (const mlir::Value input : call.getInputs()) Bring(input, guessing_.contains(call));
      values.insert_range(call.getInputs());
      values.insert_range(call.getResults());
      if (waves) llvm::for_each(call.getResults(), [&](mlir::Value result) { Place(result); });
    }
    for (const kernel::CallOp call : calls) AddLaunch(call, waves);
    FreeUnlessUsed(values.getArrayRef(), calls.back());
  }

  void AddLaunch(kernel::CallOp call, bool wave) {
    auto inputs = llvm::map_to_vector(call.getInputs(), [&](mlir::Value v) { return Place(v); });
    llvm::SmallVector<mlir::Value> outputs;
    for (const mlir::OpResult result : call.getResults()) {
      if (mlir::isa<graph::CacheType>(result.getType())) {
        const unsigned input =
            plan::ChangedInput(resources_.Callee(call), result.getResultNumber());
        places_.map(result, inputs[input]);
      } else {
        outputs.push_back(Place(result));
      }
    }
    const auto types = plan::OutputTypes(resources_.Callee(call));
    const bool workspace = types.size() > outputs.size();
    if (workspace) outputs.push_back(Allocate(types.back(), call.getLoc()));

    const bool wanted =
        llvm::any_of(call.getInputs(), [&](mlir::Value v) { return on_wanted_rows_.contains(v); });
    if (wanted) on_wanted_rows_.insert(call.result_begin(), call.result_end());
    mlir::IntegerAttr steps;
    if (!wave && guessing_.contains(call)) {
      steps = builder_.getI64IntegerAttr(static_cast<int64_t>(guessing_.at(call)));
    }
    plan::LaunchOp::create(builder_, call.getLoc(), call.getCallee(), inputs, outputs, wanted, wave,
                           steps);
    if (workspace) Free(outputs.back());
  }

  void FreeUnlessUsed(mlir::ValueRange values, mlir::Operation* after) {
    const auto later = [&](mlir::Operation* user) { return after->isBeforeInBlock(user); };
    for (const mlir::Value value : values) {
      if (places_.contains(value) && llvm::none_of(value.getUsers(), later)) Free(Place(value));
    }
  }

  // Brings rows to this device, unless they were made here or have come before. What comes for a
  // guess may not come at all.
  void Bring(mlir::Value value, bool for_guess) {
    auto producer = value.getDefiningOp<kernel::CallOp>();
    if (!producer || !graph::IsRows(value.getType())) return;
    const int64_t home = kernel::DeviceOf(resources_.Callee(producer));
    if (home == device_ || brought_.contains({value, device_})) return;
    if (!for_guess) brought_.insert({value, device_});
    plan::TransferOp::create(builder_, value.getLoc(), Place(value), home);
  }

  mlir::Value Place(mlir::Value value) {
    // One stored weight may serve two devices.
    if (mlir::isa<graph::WeightType>(value.getType())) return NewPlace(value);
    if (!places_.contains(value)) places_.map(value, NewPlace(value));
    return places_.lookup(value);
  }

  mlir::Value NewPlace(mlir::Value value) {
    const mlir::Location location = value.getLoc();
    if (auto weight = mlir::dyn_cast<mlir::TypedValue<graph::WeightType>>(value)) {
      return plan::PlanWeightOp::create(builder_, location, value.getType(),
                                        resources_.Load(weight, device_, phase_));
    }
    if (auto cache = value.getDefiningOp<graph::CacheOp>()) {
      return plan::PlanCacheOp::create(builder_, location, value.getType(), cache.getName(),
                                       resources_.Offset(cache, device_));
    }
    if (llvm::any_of(value.getUsers(), llvm::IsaPred<mlir::func::ReturnOp>)) {
      return plan::PortOp::create(builder_, location, value.getType(),
                                  graph::IsRows(value.getType()) ? "logits" : "choices");
    }
    return Allocate(value.getType(), location);
  }

  Arena& ArenaOf(mlir::Type type) { return graph::IsScores(type) ? scores_ : rows_; }

  mlir::Value Allocate(mlir::Type type, mlir::Location location) {
    return plan::BufferOp::create(builder_, location, type,
                                  ArenaOf(type).Take(plan::RowBytes(type)));
  }

  void Free(mlir::Value place) {
    if (auto buffer = place.getDefiningOp<plan::BufferOp>()) {
      ArenaOf(buffer.getType()).Free(static_cast<int64_t>(buffer.getOffset()));
    }
  }

  mlir::func::FuncOp function_;
  Resources& resources_;
  mlir::OpBuilder builder_;
  plan::PhaseOp phase_;
  mlir::IRMapping places_;
  llvm::DenseSet<mlir::Value> on_wanted_rows_;
  llvm::DenseSet<std::pair<mlir::Value, int64_t>> brought_;
  llvm::DenseMap<mlir::Operation*, GuessForm> guessing_;
  int64_t device_ = 0;  // Of the launch that is being planned.
  Arena rows_;
  Arena scores_;
};

bool IsPlannable(mlir::func::FuncOp function) {
  return function.getNumArguments() <= 3 &&
         llvm::all_of(function.getArgumentTypes(), graph::IsIndices) &&
         llvm::all_of(function.getOps(), [](mlir::Operation& op) {
           return IsResource(&op) || graph::IsTask(&op) ||
                  mlir::isa<kernel::CallOp, mlir::func::ReturnOp>(op);
         });
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    Resources resources(getOperation());
    for (mlir::func::FuncOp function : Collect<mlir::func::FuncOp>(getOperation())) {
      if (!IsPlannable(function)) {
        function.emitError("must take only tokens, positions and wanted rows, and be outlined");
        return signalPassFailure();
      }
      if (failed(PhasePlanner(function, resources).Run())) return signalPassFailure();
      function.erase();
    }
  }
};

}  // namespace
}  // namespace lathe
