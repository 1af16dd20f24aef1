// Puts a fetch between a router and its experts, and all of the layer's other work after that
// fetch, where it runs while the experts are read. pack-weights then makes their stacks streamed.
#include "ir/decisions.h"
#include "ir/op_order.h"
#include "ir/origin.h"
#include "ir/streaming.h"
#include "llvm/ADT/StringMap.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_STREAMEXPERTS
#include "passes/passes.h.inc"

namespace {

using mlir::Operation;
using Ops = llvm::SmallVector<Operation*>;

// The parts of a layer, in the order in which they run.
enum class Part : uint8_t { kRouter, kMeanwhile, kExperts, kAfter };

bool Routes(Operation* op) { return mlir::isa<graph::RouteOp>(op) || graph::RoutingOf(op); }

// The ops around these, as far as the attention or the experts of the layers on either side.
Ops Surroundings(Operation* first, Operation* last) {
  const auto belongs = [](Operation* op) {
    return op != nullptr && !Routes(op) && !op->hasTrait<mlir::OpTrait::IsTerminator>() &&
           llvm::all_of(kernel::UsedValues(op), IsRowsOrWeight);
  };
  while (belongs(first->getPrevNode())) first = first->getPrevNode();
  while (belongs(last->getNextNode())) last = last->getNextNode();
  return llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(first->getIterator(), std::next(last->getIterator()))));
}

void Reorder(graph::FetchOp fetch, Operation* last) {
  const Ops ops = Surroundings(fetch.getIds().getDefiningOp(), last);
  llvm::DenseSet<Operation*> waiting = {fetch};
  for (Operation* op : ops) {
    if (UsesAny(op, waiting)) waiting.insert(op);
  }
  llvm::DenseMap<Operation*, Part> parts;
  const auto part_of = [&](Operation* op) {
    if (op == fetch) return Part::kRouter;
    if (graph::RoutingOf(op)) return Part::kExperts;
    Part needed = Part::kAfter;
    for (Operation* user : op->getUsers()) {
      user = op->getBlock()->findAncestorOpInBlock(*user);
      needed = std::min(needed, parts.lookup_or(user, Part::kAfter));
    }
    return IsResource(op) || waiting.contains(op) ? needed : std::min(needed, Part::kMeanwhile);
  };
  for (Operation* op : llvm::reverse(ops)) parts.try_emplace(op, part_of(op));

  Operation* end = ops.back()->getNextNode();
  for (const Part part : {Part::kRouter, Part::kMeanwhile, Part::kExperts, Part::kAfter}) {
    for (Operation* op : ops) {
      if (parts.at(op) == part) op->moveBefore(end);
    }
  }
}

// How often ops read each tensor of the model's files.
llvm::StringMap<int> CountReadings(mlir::func::FuncOp function) {
  llvm::StringMap<int> readings;
  function.walk([&](Operation* op) {
    if (IsResource(op)) return;
    for (const mlir::Value operand : op->getOperands()) {
      if (graph::WeightOp stored = graph::StoredWeight(operand)) ++readings[stored.getName()];
    }
  });
  return readings;
}

// Why the matmuls cannot be streamed, or empty.
std::string Obstacle(graph::RouteOp route, const Ops& matmuls,
                     const llvm::StringMap<int>& readings) {
  for (Operation* op = matmuls.back(); op != route; op = op->getPrevNode()) {
    if (Routes(op) && !llvm::is_contained(matmuls, op)) return "another routing lies in between";
  }
  llvm::SmallVector<int64_t> heights;
  for (Operation* matmul : matmuls) {
    for (const mlir::Value operand : matmul->getOperands()) {
      auto type = mlir::dyn_cast<graph::WeightType>(operand.getType());
      if (!type) continue;
      graph::WeightOp stored = graph::StoredWeight(operand);
      if (!stored || readings.lookup(stored.getName()) > 1) return "a stack has other readers";
      heights.push_back(type.getMatrices());
    }
  }
  if (!llvm::all_equal(heights)) return "their stacks differ in height";
  return graph::KeepsSlotsApart(route->getResult(0)) ? "" : "one needs what another has made";
}

struct StreamExperts : impl::StreamExpertsBase<StreamExperts> {
  void runOnOperation() override {
    llvm::for_each(Collect<mlir::func::FuncOp>(getOperation()), [&](auto f) { Stream(f); });
  }

  void Stream(mlir::func::FuncOp function) {
    const auto routes = Collect<graph::RouteOp>(function);
    if (routes.empty() || !Collect<graph::FetchOp>(function).empty()) return;
    const llvm::StringMap<int> readings = CountReadings(function);
    int64_t number = 0;
    for (graph::RouteOp route : routes) {
      const mlir::Value ids = route.getIds();
      Ops matmuls;
      for (Operation* user : ids.getUsers()) {
        if (graph::RoutingOf(user) == ids) matmuls.push_back(user);
      }
      llvm::sort(matmuls, Precedes);
      if (matmuls.empty()) continue;
      if (const std::string obstacle = Obstacle(route, matmuls, readings); !obstacle.empty()) {
        Record(getOperation(),
               {Cat("experts of ", LabelOf(route.getLoc())), "always resident", obstacle});
        continue;
      }
      mlir::OpBuilder builder(route->getNextNode());
      auto fetch = graph::FetchOp::create(builder, route.getLoc(), ids.getType(), ids, number++);
      // The ids are a matmul's last operand.
      for (Operation* matmul : matmuls) matmul->getOpOperands().back().set(fetch.getResult());
      Reorder(fetch, matmuls.back());
    }
  }
};

}  // namespace
}  // namespace lathe
