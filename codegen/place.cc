// Ops go to a GPU from the last one backwards, until its memory is full. So a model that does not
// fit is cut once, and one transfer per step carries the residual across.
#include <set>

#include "codegen/gpu/kernels.h"
#include "codegen/layout.h"
#include "codegen/passes.h"
#include "ir/decisions.h"
#include "llvm/ADT/StringExtras.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_PLACE
#include "codegen/passes.h.inc"

namespace {

using Segment = llvm::SmallVector<mlir::Operation*>;

// Runs of ops that must share a device, since only rows can be transferred.
std::vector<Segment> Segments(mlir::func::FuncOp function) {
  std::vector<Segment> segments;
  llvm::DenseSet<mlir::Operation*> awaited;
  for (mlir::Operation& op : function.front().without_terminator()) {
    if (graph::IsResource(&op)) continue;
    if (awaited.empty()) segments.emplace_back();
    segments.back().push_back(&op);
    awaited.erase(&op);
    for (const mlir::Value result : op.getResults()) {
      if (graph::IsRows(result.getType()) || graph::IsIndices(result.getType())) continue;
      for (mlir::Operation* user : result.getUsers()) {
        awaited.insert(function.front().findAncestorOpInBlock(*user));
      }
    }
  }
  return segments;
}

// The weights and caches of some ops, in bytes by name.
using Needs = std::map<llvm::StringRef, int64_t>;

Needs NeedsOf(const Segment& segment, int64_t context) {
  Needs needs;
  for (mlir::Operation* op : segment) {
    for (const mlir::Value value : kernel::UsedValues(op)) {
      if (auto cache = value.getDefiningOp<graph::CacheOp>()) {
        needs[cache.getName()] =
            CappedProduct(plan::PageBytes(cache.getType()), CeilDiv(context, kPagePositions));
      } else if (auto type = mlir::dyn_cast<graph::WeightType>(value.getType())) {
        needs[graph::StoredWeight(value).getName()] =
            type.getRows() == 1
                ? 4 * type.getWidth()
                : emit::Layout::Of(type.format(), kGpuPanel).Bytes(type.getRows(), type.getWidth());
      }
    }
  }
  return needs;
}

// An estimate of the arenas and the logits, which are planned later.
int64_t BufferBytes(mlir::func::FuncOp function, int64_t context, int64_t chunk) {
  constexpr int64_t kLogitRows = 32;
  int64_t widest = 0;
  int64_t workspace = 0;
  for (mlir::Operation& op : function.front().without_terminator()) {
    int64_t bytes = 0;
    for (const mlir::Value value : kernel::UsedValues(&op)) {
      if (graph::IsRows(value.getType())) bytes += plan::RowBytes(value.getType());
      if (graph::IsScores(value.getType())) bytes += plan::RowBytes(value.getType()) * context;
    }
    widest = std::max(widest, bytes);
    if (auto attention = mlir::dyn_cast<kernel::AttentionOp>(op)) {
      workspace = std::max(workspace, gpu::SplitWorkspaceBytes(attention));
    }
  }
  return 3 * widest * RoundUp(std::min(context, chunk), 32) + workspace * kGpuDecodeRows +
         4 * graph::Width(function.getResultTypes()[0]) * kLogitRows;
}

class Gpu {
 public:
  Gpu(int64_t memory, int64_t largest) : memory_(memory), largest_(largest) {}

  void Reserve(int64_t bytes) { buffers_ = std::max(buffers_, bytes); }

  std::string Oversized(const Segment& segment) const {
    for (const auto& [name, bytes] : NeedsOf(segment, 0)) {
      if (largest_ == 0 || bytes <= largest_) continue;
      return Cat(name.str(), " is larger than the ", largest_ >> 20,
                 " MiB that the GPU can allocate");
    }
    return "";
  }

  // Takes on the needs, or says why not.
  std::string Admit(Needs needs) {
    needs.insert(held_.begin(), held_.end());
    int64_t bytes = buffers_;
    for (const auto& [name, size] : needs) bytes += size;
    if (memory_ > 0 && bytes > memory_) {
      return Cat("the weights and the KV cache pass the ", memory_ >> 20,
                 " MiB of memory that the ", "GPU may use; a smaller -c leaves more room");
    }
    held_ = std::move(needs);
    return "";
  }

 private:
  int64_t memory_;
  int64_t largest_;
  int64_t buffers_ = 0;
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
        const auto [gpu, first] = gpus.try_emplace(device, limit(memory), limit(largest));
        const Decision decision = Spread(function, device, gpu->second);
        if (first) Record(getOperation(), decision);
      }
      if (phase != "prefill" || !f32_prefill) continue;
      for (kernel::FusedMatmulOp op : function.getOps<kernel::FusedMatmulOp>()) InF32(op);
      for (kernel::AttentionOp op : function.getOps<kernel::AttentionOp>()) InF32(op);
    }
  }

  void InF32(mlir::Operation* op) {
    op->setAttr(kernel::kArithmetic, mlir::StringAttr::get(&getContext(), "f32"));
  }

  void Put(mlir::Operation* op, int64_t device) {
    op->setAttr(kernel::kDevice, mlir::Builder(&getContext()).getI64IntegerAttr(device));
  }

  Decision Spread(mlir::func::FuncOp function, int64_t device, Gpu& gpu) {
    gpu.Reserve(BufferBytes(function, tokens, chunk));
    const std::vector<Segment> segments = Segments(function);
    std::set<std::string> reasons;
    std::string full;
    bool unable = false;  // Only the caller knows whether a limit on memory was asked for.
    int64_t placed = 0;
    int64_t all = 0;
    int64_t current = 0;
    for (const Segment& segment : llvm::reverse(segments)) {
      // Ops with no weight or cache stay with what follows them.
      if (const Needs needs = NeedsOf(segment, tokens); !needs.empty()) {
        std::string reason = full.empty() ? gpu.Oversized(segment) : full;
        for (mlir::Operation* op : segment) {
          if (std::string obstacle = gpu::Obstacle(op); !obstacle.empty()) {
            reason = std::move(obstacle);
            unable = true;
          }
        }
        if (reason.empty()) {
          reason = gpu.Admit(needs);
          if (placed > 0) full = reason;  // A head that is too large may leave room for layers.
        }
        current = reason.empty() ? device : 0;
        if (!reason.empty()) reasons.insert(reason);
      }
      for (mlir::Operation* op : segment) Put(op, current);
      all += std::ssize(segment);
      if (current > 0) placed += std::ssize(segment);
    }
    // These give less than they read, so they run where their input is.
    for (mlir::Operation& op : function.front()) {
      if (!mlir::isa<graph::TakeRowsOp, graph::ArgmaxOp>(op)) continue;
      Put(&op, kernel::DeviceOf(op.getOperand(0).getDefiningOp()));
    }
    const std::string what = Cat("placement of ", function.getName().str());
    if (reasons.empty()) return {what, "every kernel on the GPU", "they all run and fit there"};
    return {what, Cat(placed, " of ", all, " kernels on the GPU, and the rest on the CPU"),
            llvm::join(reasons, "; "), /*fallback=*/unable};
  }
};

}  // namespace
}  // namespace lathe
