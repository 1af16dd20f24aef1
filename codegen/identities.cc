// A value's identity is a hash of how it is computed. Most constants are left out, and a product
// depends on its weight alone, so an edit to the IR leaves the values around it recognisable.
#include "codegen/identities.h"

#include "ir/fused.h"
#include "llvm/ADT/StableHashing.h"
#include "llvm/ADT/TypeSwitch.h"
#include "runtime/phase.h"

namespace lathe {
namespace {

using Hash = llvm::stable_hash;

Hash HashOf(llvm::StringRef name, llvm::ArrayRef<Hash> parts = {}) {
  return llvm::stable_hash_combine(llvm::xxh3_64bits(name), llvm::stable_hash_combine(parts));
}

class Identities {
 public:
  struct Identity {
    Hash own = 0;
    // Of scores and of joined queries, the queries' first part: all that fused attention keeps.
    Hash queries = own;
  };

  Identity& operator[](mlir::Value value) { return known_[value]; }
  void Set(mlir::Value value, Identity identity) { known_[value] = identity; }

  void Visit(mlir::Operation* op) {
    const auto name = [&](Identity identity) { Set(op->getResult(0), identity); };
    const auto operand = [&](unsigned i) { return known_.lookup(op->getOperand(i)); };
    llvm::TypeSwitch<mlir::Operation*>(op)
        .Case([&](graph::MatmulOp matmul) { Multiply(matmul.getWeights(), matmul.getResults()); })
        .Case([&](kernel::FusedMatmulOp matmul) {
          Multiply(matmul.getWeights(), matmul.getEpilogue().getArguments());
          VisitFused(op);
        })
        .Case([&](kernel::FusedRowsOp) { VisitFused(op); })
        .Case<graph::MixOp, kernel::AttentionOp, kernel::LatentAttentionOp>(
            [&](auto) { name({HashOf("attention", operand(0).queries)}); })
        .Case<graph::RelevanceOp, kernel::IndexerOp>(
            [&](auto) { name({HashOf("relevance", operand(1).own)}); })
        .Case<graph::TakeRowsOp, graph::ArgmaxOp>([&](auto) { name(operand(0)); })
        .Default([&](mlir::Operation*) { VisitPlain(op); });
  }

 private:
  void VisitPlain(mlir::Operation* op) {
    llvm::SmallVector<Hash> parts;
    for (const mlir::Value operand : op->getOperands()) parts.push_back(known_[operand].own);
    if (auto slice = mlir::dyn_cast<graph::SliceOp>(op)) parts.push_back(slice.getOffset());
    if (auto angles = mlir::dyn_cast<graph::AnglesOp>(op)) {
      for (const float x : angles.getFrequencies()) parts.push_back(std::bit_cast<uint32_t>(x));
    }
    for (const mlir::Value result : op->getResults()) {
      parts.push_back(graph::Width(result));
      Identity identity = {HashOf(op->getName().getStringRef(), parts)};
      if (graph::IsScores(result.getType()) || mlir::isa<graph::ConcatOp>(op)) {
        identity.queries = known_[op->getOperand(0)].queries;
      }
      Set(result, identity);
    }
  }

  void Multiply(mlir::ValueRange weights, mlir::ValueRange products) {
    for (const auto& [weight, product] : llvm::zip(weights, products)) {
      Set(product, {HashOf("product", {known_[weight].own, Hash(graph::Width(product))})});
    }
  }

  void VisitFused(mlir::Operation* op) {
    for (mlir::Region& region : op->getRegions()) {
      for (mlir::Operation& inner : region.front().without_terminator()) Visit(&inner);
    }
    for (const auto& [inner, outer] : llvm::zip(kernel::YieldedValues(op), op->getResults())) {
      Set(outer, known_[inner]);
    }
  }

  llvm::DenseMap<mlir::Value, Identity> known_;
};

// Of a weight, a cache or a port.
Hash InputIdentity(const Program& program, const Binding& binding) {
  if (binding.kind == Binding::Kind::kWeight) return HashOf(program.weights[binding.value].source);
  if (binding.kind != Binding::Kind::kCache) return static_cast<Hash>(binding.kind);
  const CacheRegion& cache = program.caches[binding.value];
  return HashOf(cache.name, {Hash(cache.bytes), Hash(cache.heads), Hash(cache.head_size),
                             Hash(cache.keys), Hash(cache.pool)});
}

}  // namespace

void Identify(plan::PhaseOp op, const mlir::SymbolTable& symbols, const Program& program,
              Phase& phase) {
  Identities identities;
  llvm::DenseMap<int64_t, int> makers;
  for (auto [step, launch] : llvm::zip(op.getOps<plan::LaunchOp>(), phase.launches)) {
    if (launch.guess != GuessForm::kNone) continue;  // It would pass for the router that it copies.
    auto define = symbols.lookup<kernel::DefineOp>(step.getCallee());
    auto binding = launch.bindings.begin();
    for (const auto& [input, argument] :
         llvm::zip(step.getInputs(), define.getBody()->getArguments())) {
      if (!identities[input].own) identities.Set(input, {InputIdentity(program, *binding)});
      identities.Set(argument, identities[input]);
      if (binding->written) ++makers[binding->identity = int64_t(identities[input].own)];
      ++binding;
    }
    identities.Visit(define.core());
    auto output = step.getOutputs().begin();
    for (const mlir::Value result : define.core()->getResults()) {
      if (mlir::isa<graph::CacheType>(result.getType())) continue;
      identities.Set(*output++, identities[result]);
      binding->identity = int64_t(IsResult(*binding) ? HashOf("logits") : identities[result].own);
      if (!mlir::isa<graph::TakeRowsOp>(define.core())) ++makers[binding->identity];
      ++binding;
    }
  }
  for (Launch& launch : phase.launches) {
    for (Binding& binding : launch.bindings) {
      if (makers.lookup(binding.identity) > 1) binding.identity = 0;
    }
  }
}

}  // namespace lathe
