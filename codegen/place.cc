// Ops go to a GPU from the last one backwards, until its memory is full. So a model that does not
// fit is cut once, and one transfer per step carries the residual across. Experts go last, since a
// token reads few of their bytes.
#include <set>

#include "codegen/gpu/kernels.h"
#include "codegen/layout.h"
#include "codegen/passes.h"
#include "ir/decisions.h"
#include "ir/streaming.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "runtime/pools.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_PLACE
#include "codegen/passes.h.inc"

namespace {

bool IsRouted(mlir::Operation* op) { return graph::RoutingOf(op) != nullptr; }

// Ops that share a device. They need not be neighbours.
using Unit = llvm::SmallVector<mlir::Operation*>;

// Only rows can be transferred, so a cache or scores tie their users together. So do a fetch, and
// the slots of a layer's experts until they are combined. The unit that ends last comes first.
std::vector<Unit> Units(mlir::func::FuncOp function) {
  const auto ops = llvm::filter_to_vector(
      llvm::make_pointer_range(function.front().without_terminator()),
      [](mlir::Operation* op) { return !graph::IsResource(op) && !graph::IsTask(op); });
  llvm::IntEqClasses tied(ops.size());
  llvm::DenseMap<mlir::Value, unsigned> holders;
  llvm::DenseMap<mlir::Value, unsigned> slots;
  for (const auto& [i, op] : llvm::enumerate(ops)) {
    const bool combines =
        op->walk([](graph::CombineOp) { return mlir::WalkResult::interrupt(); }).wasInterrupted();
    bool has_slots = IsRouted(op);
    llvm::SmallVector<mlir::Value> values = kernel::UsedValues(op);
    llvm::append_range(values, op->getResults());
    for (const mlir::Value value : values) {
      if (mlir::isa<graph::CacheType>(value.getType()) || graph::IsScores(value.getType()) ||
          value.getDefiningOp<graph::FetchOp>()) {
        tied.join(i, holders.try_emplace(value, i).first->second);
      } else if (slots.contains(value) && !combines) {
        tied.join(i, slots.at(value));
        has_slots = true;
      }
    }
    if (!has_slots) continue;
    for (const mlir::Value result : op->getResults()) slots[result] = i;
  }
  llvm::MapVector<unsigned, Unit> units;
  for (size_t i = ops.size(); i-- > 0;) units[tied.findLeader(i)].push_back(ops[i]);
  const auto lists = llvm::make_second_range(units);
  return {lists.begin(), lists.end()};
}

// The weights and caches of some ops, in bytes by name.
using Needs = std::map<llvm::StringRef, int64_t>;

Needs NeedsOf(const Unit& unit, int64_t context, int64_t chunk) {
  Needs needs;
  for (mlir::Operation* op : unit) {
    for (const mlir::Value value : kernel::UsedValues(op)) {
      if (auto cache = value.getDefiningOp<graph::CacheOp>()) {
        const graph::CacheType type = cache.getType();
        needs[cache.getName()] = CappedProduct(
            plan::PageBytes(type), MostPages(plan::PoolOf(type), type.getWindow(), context, chunk));
      } else if (auto type = mlir::dyn_cast<graph::WeightType>(value.getType())) {
        const bool matrix =
            llvm::any_of(value.getUsers(),
                         llvm::IsaPred<graph::EmbedOp, graph::MatmulOp, kernel::FusedMatmulOp>);
        needs[graph::StoredWeight(value).getName()] = emit::Layout::BytesOf(
            matrix ? type.With(type.getFormatName(), kGpuPanel) : type.With("f32", 1));
      }
    }
  }
  return needs;
}

// An estimate of the arenas and the logits, which are planned later: the most that is ever live,
// and half as much again for gaps and for the rows that fill up a CPU's tiles.
int64_t BufferBytes(mlir::func::FuncOp function, int64_t context, int64_t chunk) {
  constexpr int64_t kLogitRows = 32;
  const auto bytes = [&](mlir::Value value) -> int64_t {
    if (graph::IsScores(value.getType())) return plan::RowBytes(value.getType()) * context;
    return graph::IsRows(value.getType()) ? plan::RowBytes(value.getType()) : 0;
  };
  llvm::DenseSet<mlir::Value> seen;
  int64_t live = 0;
  for (graph::TapOp tap : function.getOps<graph::TapOp>()) {
    if (seen.insert(tap.getInput()).second) live += bytes(tap.getInput());
  }
  int64_t most = 0;
  int64_t decode_workspace = 0;
  for (mlir::Operation& op : llvm::reverse(function.front().without_terminator())) {
    for (const mlir::Value value : kernel::UsedValues(&op)) {
      if (seen.insert(value).second) live += bytes(value);
    }
    most = std::max(most, live + gpu::WorkspaceBytes(&op, /*prefill=*/true));
    decode_workspace = std::max(decode_workspace, gpu::WorkspaceBytes(&op, /*prefill=*/false));
    for (const mlir::Value result : op.getResults()) {
      if (seen.contains(result)) live -= bytes(result);
    }
  }
  return (most * RoundUp(std::min(context, chunk), 32) + decode_workspace * kGpuDecodeRows) * 3 /
             2 +
         4 * graph::Width(function.getResultTypes()[0]) * kLogitRows;
}

class Gpu {
 public:
  Gpu(int64_t memory, int64_t largest, int64_t buffers)
      : memory_(memory), largest_(largest), taken_(buffers) {}

  std::string Oversized(const Unit& unit) const {
    for (const auto& [name, bytes] : NeedsOf(unit, 0, 0)) {
      if (largest_ == 0 || bytes <= largest_) continue;
      return Cat(name.str(), " is larger than the ", largest_ >> 20,
                 " MiB that the GPU can allocate");
    }
    return "";
  }

  // Takes on the needs, or says why not.
  std::string Admit(const Needs& needs) {
    int64_t bytes = taken_;
    for (const auto& [name, size] : needs) bytes += held_.contains(name) ? 0 : size;
    if (memory_ > 0 && bytes > memory_) {
      return Cat("the weights and the KV cache pass the ", memory_ >> 20,
                 " MiB of memory that the GPU may use; a smaller -c leaves more room");
    }
    taken_ = bytes;
    held_.insert(needs.begin(), needs.end());
    return "";
  }

 private:
  int64_t memory_;
  int64_t largest_;
  int64_t taken_;
  Needs held_;
};

struct Place : impl::PlaceBase<Place> {
  using Base::Base;

  void runOnOperation() override {
    std::map<unsigned, Gpu> gpus;
    // Decode is first to take memory. A phase that follows it on a device then makes the same cut.
    for (const llvm::StringRef phase : {"decode", "greedy", "prefill"}) {
      auto function = getOperation().lookupSymbol<mlir::func::FuncOp>(phase);
      if (!function || function.isExternal() || function.getNumResults() != 1) continue;
      const unsigned device = phase == "prefill" ? prefill : decode;
      if (device > 0) {
        const auto limit = [&](auto& list) { return device <= list.size() ? list[device - 1] : 0; };
        const bool first = !gpus.contains(device);
        if (first) {
          gpus.try_emplace(device, limit(memory), limit(largest),
                           BufferBytes(function, tokens, chunk));
        }
        for (const Decision& decision : Spread(function, device, gpus.at(device))) {
          if (first) Record(getOperation(), decision);
        }
      }
      if (phase != "prefill" || !f32_prefill) continue;
      for (mlir::Operation& op : function.front()) {
        if (mlir::isa<kernel::FusedMatmulOp, kernel::AttentionOp, kernel::LatentAttentionOp>(op)) {
          op.setAttr(kernel::kArithmetic, mlir::StringAttr::get(&getContext(), "f32"));
        }
      }
    }
  }

  void Put(mlir::Operation* op, int64_t device) {
    op->setAttr(kernel::kDevice, mlir::Builder(&getContext()).getI64IntegerAttr(device));
  }

  // What became of some units.
  struct Outcome {
    Decision Explain(std::string what, std::string all, const std::string& some) const {
      if (reasons.empty()) return {std::move(what), std::move(all), "they all run and fit there"};
      return {std::move(what),
              placed == 0 ? "on the CPU" : Cat(some, " on the GPU, and the rest on the CPU"),
              llvm::join(reasons, "; "), /*fallback=*/unable};
    }

    int64_t placed = 0;  // Of those with weights or caches.
    int64_t ops = 0;
    int64_t placed_ops = 0;
    std::string full;  // Why the GPU takes no more.
    std::set<std::string> reasons;
    bool unable = false;  // Only the caller knows whether a limit on memory was asked for.
  };

  Outcome Fill(std::span<const Unit> units, int64_t device, Gpu& gpu, std::string full) {
    Outcome outcome = {.full = std::move(full)};
    // Ops with no weight or cache stay with what follows them. The last, such as a cap on the
    // logits, stay with the head.
    Unit waiting;
    bool fits = false;
    for (const Unit& unit : units) {
      if (const Needs needs = NeedsOf(unit, tokens, chunk); !needs.empty()) {
        std::string reason = outcome.full.empty() ? gpu.Oversized(unit) : outcome.full;
        for (mlir::Operation* op : unit) {
          if (std::string obstacle = gpu::Obstacle(op); !obstacle.empty()) {
            reason = std::move(obstacle);
            outcome.unable = true;
          }
        }
        if (reason.empty()) {
          reason = gpu.Admit(needs);
          // A head that is too large may leave room for layers.
          if (outcome.placed > 0) outcome.full = reason;
        }
        fits = reason.empty();
        outcome.placed += fits ? 1 : 0;
        if (!fits) outcome.reasons.insert(reason);
      }
      llvm::append_range(waiting, unit);
      if (outcome.placed == 0 && outcome.reasons.empty()) continue;
      for (mlir::Operation* op : waiting) Put(op, fits ? device : 0);
      outcome.ops += std::ssize(waiting);
      outcome.placed_ops += fits ? std::ssize(waiting) : 0;
      waiting.clear();
    }
    return outcome;
  }

  std::vector<Decision> Spread(mlir::func::FuncOp function, int64_t device, Gpu& gpu) {
    std::vector<Unit> routed;
    std::vector<Unit> others;
    for (const Unit& unit : Units(function)) {
      (llvm::any_of(unit, IsRouted) ? routed : others).push_back(unit);
    }
    const Outcome rest = Fill(others, device, gpu, "");
    const Outcome experts =
        Fill(routed, device, gpu, cpu_experts ? "--cpu-experts asked for it" : rest.full);

    // These give less than they read, so they run where their input is.
    for (mlir::Operation& op : function.front()) {
      if (!mlir::isa<graph::TakeRowsOp, graph::ArgmaxOp, graph::CombineOp>(op)) continue;
      Put(&op, kernel::DeviceOf(op.getOperand(0).getDefiningOp()));
    }

    const std::string phase = function.getName().str();
    std::vector<Decision> decisions = {
        rest.Explain(Cat("placement of ", phase),
                     experts.reasons.empty() ? "every kernel on the GPU"
                                             : "every kernel but the experts' on the GPU",
                     Cat(rest.placed_ops, " of ", rest.ops, " kernels"))};
    if (routed.empty()) return decisions;
    decisions.push_back(experts.Explain(Cat("experts in ", phase), "on the GPU",
                                        Cat(experts.placed, " of ", routed.size(), " layers'")));
    if (!experts.reasons.empty() && !cpu_experts) {
      decisions.back().why = "experts are the first to leave, and " + decisions.back().why;
    }
    return decisions;
  }
};

}  // namespace
}  // namespace lathe
