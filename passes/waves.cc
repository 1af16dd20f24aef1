#include "passes/waves.h"

#include "ir/op_order.h"
#include "ir/streaming.h"
#include "llvm/ADT/MapVector.h"
#include "passes/rewriting.h"

namespace lathe {
namespace {

using mlir::LogicalResult;
using mlir::Operation;

bool ReadsStreamed(Operation* op) { return llvm::any_of(op->getOperandTypes(), graph::IsStreamed); }

kernel::DefineOp Callee(kernel::CallOp call, const mlir::SymbolTable& symbols) {
  return symbols.lookup<kernel::DefineOp>(call.getCallee());
}

graph::FetchOp FetchOf(kernel::CallOp call, const mlir::SymbolTable& symbols) {
  const auto ids = llvm::dyn_cast_if_present<mlir::BlockArgument>(
      graph::RoutingOf(Callee(call, symbols).core()));
  return ids ? call.getOperand(ids.getArgNumber()).getDefiningOp<graph::FetchOp>() : nullptr;
}

// From the calls that read streamed stacks to all that the loop must hold.
LogicalResult Close(WaveLoop& loop, const mlir::SymbolTable& symbols) {
  const kernel::CallOp first = loop.calls.front();
  const kernel::CallOp last = loop.calls.back();
  const int64_t device = kernel::DeviceOf(Callee(first, symbols));
  llvm::DenseSet<Operation*> inside(loop.calls.begin(), loop.calls.end());
  loop.calls.clear();
  for (Operation& op : llvm::make_early_inc_range(
           llvm::make_range(first->getIterator(), std::next(last->getIterator())))) {
    if (!inside.contains(&op) && !UsesAny(&op, inside)) {
      op.moveBefore(first);
      continue;
    }
    inside.insert(&op);
    auto call = mlir::dyn_cast<kernel::CallOp>(op);
    if (!call || !llvm::all_of(call.getInputs(), IsRowsOrWeight) ||
        kernel::DeviceOf(Callee(call, symbols)) != device) {
      return op.emitError() << "this repeats for each wave of streamed experts, so it must be a "
                            << "kernel of rows and weights on their device, " << device;
    }
    loop.calls.push_back(call);
  }
  return mlir::success();
}

LogicalResult CheckGuess(graph::GuessOp guess, llvm::ArrayRef<WaveLoop> loops) {
  const auto foretells = [&](WaveLoop loop) {
    return loop.fetch.getNumber() == guess.getFetch() && Precedes(guess, loop.fetch) &&
           loop.fetch.getType() == guess.getIds().getType();
  };
  if (guess.getIds().getDefiningOp<kernel::CallOp>() && llvm::any_of(loops, foretells)) {
    return mlir::success();
  }
  return guess.emitOpError("needs a kernel's ids, as many as a later fetch of this number has");
}

}  // namespace

mlir::FailureOr<std::vector<WaveLoop>> FormWaveLoops(mlir::func::FuncOp function,
                                                     const mlir::SymbolTable& symbols) {
  std::vector<WaveLoop> loops;
  for (kernel::CallOp call : function.getOps<kernel::CallOp>()) {
    if (!ReadsStreamed(call)) continue;
    const graph::FetchOp fetch = FetchOf(call, symbols);
    if (!fetch) return call.emitError("a streamed stack needs the ids that graph.fetch gives");
    if (loops.empty() || loops.back().fetch != fetch) loops.push_back({fetch});
    loops.back().calls.push_back(call);
  }
  Operation* previous = nullptr;
  llvm::DenseSet<uint64_t> numbers;
  for (WaveLoop& loop : loops) {
    auto router = loop.fetch.getIds().getDefiningOp<kernel::CallOp>();
    if (!router || (previous != nullptr && !Precedes(previous, router))) {
      return loop.fetch.emitOpError("needs ids that are chosen after the last fetch's experts run");
    }
    if (!numbers.insert(loop.fetch.getNumber()).second) {
      return loop.fetch.emitOpError("has the number of an earlier one");
    }
    if (failed(Close(loop, symbols))) return mlir::failure();
    previous = loop.calls.back();
  }
  for (const graph::GuessOp guess : function.getOps<graph::GuessOp>()) {
    if (failed(CheckGuess(guess, loops))) return mlir::failure();
  }
  return loops;
}

llvm::DenseMap<Operation*, GuessForm> GuessingCalls(mlir::func::FuncOp function) {
  llvm::DenseMap<Operation*, GuessForm> forms;
  for (Operation& op : llvm::reverse(function.front())) {
    if (auto guess = mlir::dyn_cast<graph::GuessOp>(op)) {
      forms[&op] = guess.getTwoStep() ? GuessForm::kTwoStep : GuessForm::kOneStep;
    } else if (mlir::isa<kernel::CallOp>(op) && !op.use_empty() && !ReadsStreamed(&op) &&
               llvm::none_of(op.getResultTypes(), llvm::IsaPred<graph::CacheType>)) {
      GuessForm form = GuessForm::kTwoStep;
      for (Operation* user : op.getUsers()) form = std::min(form, forms.lookup(user));
      if (form != GuessForm::kNone) forms[&op] = form;
    }
  }
  return forms;
}

}  // namespace lathe
