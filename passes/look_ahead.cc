// A layer changes the residual only a little, so the next layer's router, applied to the residual
// after this layer's attention, names most of the experts that it will choose.
//
// The pass runs once kernels are fused and placed, and reads only values that are stored anyway. So
// the model's own launches are the same with it and without it.
#include <optional>

#include "ir/decisions.h"
#include "ir/op_order.h"
#include "ir/origin.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "passes/unfused_equations.h"
#include "support/status.h"

namespace lathe {

#define GEN_PASS_DEF_LOOKAHEAD
#include "passes/passes.h.inc"

namespace {

using mlir::Operation;
using mlir::Value;

// The way from the residual stream to a fetch: a norm, one product, perhaps a bias, and a choice.
struct Router {
  Value residual;
  Value product;
  graph::RouteOp route;
};

std::optional<Router> FindRouter(const UnfusedEquations& equations, graph::FetchOp fetch) {
  auto route = fetch.getIds().getDefiningOp<graph::RouteOp>();
  if (!route) return std::nullopt;
  const Value product = equations.Upstream(equations.Source(route.getLogits()), IsProduct);
  const std::optional<Product> parts = AsProduct(product);
  if (!parts || parts->ids) return std::nullopt;
  return Router{equations.Upstream(equations.Source(parts->input), IsProduct), product, route};
}

// The residual stream in the layer before a router's.
struct EarlierLayer {
  Value attended;                 // Just after its attention.
  llvm::SmallVector<Value> sums;  // From there to the next attention, the latest first.
};

std::optional<EarlierLayer> FindEarlierLayer(const UnfusedEquations& equations, Value stream) {
  EarlierLayer layer;
  bool passed_attention = false;
  while (const std::optional<UnfusedEquations::Step> step = equations.AsStep(stream)) {
    if (passed_attention && step->attends) {
      layer.attended = stream;
      return layer;
    }
    if (passed_attention) layer.sums.push_back(stream);
    passed_attention |= step->attends;
    stream = equations.Upstream(step->before, IsProduct);  // Past a layer's scale, if it has one.
  }
  return std::nullopt;
}

// Writes one guess before an op. What it has written and the guess does not need, it takes back.
class GuessWriter {
 public:
  GuessWriter(const UnfusedEquations& equations, Operation* anchor, mlir::Location location)
      : equations_(equations), anchor_(anchor), location_(location), builder_(anchor) {}
  GuessWriter(const GuessWriter&) = delete;
  GuessWriter& operator=(const GuessWriter&) = delete;
  ~GuessWriter() { Prune(); }

  // What a value of the anchor's layer would be if the routed experts gave zeros. Null if that
  // takes more than row ops on what is stored by then.
  Value WithoutRouted(Value value) {
    Copies copies;
    const auto known = [&](Value source) -> std::optional<Value> {
      if (source.getDefiningOp<graph::CombineOp>()) return Value();
      const Value stored = equations_.Stored(source);
      return stored && IsAvailable(stored, anchor_) ? std::optional(stored) : std::nullopt;
    };
    return Copy(value, known, copies).value_or(Value());
  }

  // Applies the router to `rows` in place of its own residual. False if it cannot be repeated.
  bool Guess(const Router& router, Value rows, uint64_t fetch, bool two_step) {
    const Product real = *AsProduct(router.product);
    graph::RouteOp route = router.route;
    const Value input = Substitute(real.input, router.residual, rows);
    if (!input) return false;
    Hoist(real.weight, anchor_);
    auto matmul = graph::MatmulOp::create(builder_, location_, router.product.getType(), input,
                                          mlir::ValueRange(real.weight), Value(), real.exact);
    made_.push_back(matmul);
    const Value logits = Substitute(route.getLogits(), router.product, matmul.getResult(0));
    if (!logits) return false;

    if (route.getBias()) Hoist(route.getBias(), anchor_);
    auto choice = mlir::cast<graph::RouteOp>(builder_.clone(*route));
    choice->setLoc(location_);
    choice.getLogitsMutable().assign(logits);
    graph::GuessOp::create(builder_, location_, choice.getIds(), fetch, two_step);

    Prune();
    if (mlir::isa<kernel::FusedMatmulOp>(real.matmul)) {
      Fuse(matmul, /*with_epilogue=*/route.getLogits().getDefiningOp() == real.matmul);
    }
    // Beside the real router, whose weight then need not be held twice.
    for (Operation* op : std::exchange(made_, {})) {
      const auto inherit = [&](llvm::StringRef name) {
        if (const mlir::Attribute value = real.matmul->getAttr(name)) op->setAttr(name, value);
      };
      inherit(kernel::kDevice);
      if (mlir::isa<kernel::FusedMatmulOp>(op)) inherit(kernel::kArithmetic);
    }
    return true;
  }

 private:
  // In these, a null value stands for zeros, and no value for what cannot be copied.
  using Copies = llvm::DenseMap<Value, std::optional<Value>>;
  using Known = llvm::function_ref<std::optional<Value>(Value)>;

  Value Substitute(Value value, Value from, Value to) {
    Copies copies = {{from, to}};
    const auto unknown = [](Value) { return std::optional<Value>(); };
    return Copy(equations_.Source(value), unknown, copies).value_or(Value());
  }

  std::optional<Value> Copy(Value value, Known known, Copies& copies) {
    if (const auto copy = copies.find(value); copy != copies.end()) return copy->second;
    if (mlir::isa<graph::WeightType>(value.getType())) {
      Hoist(value, anchor_);
      return value;
    }
    std::optional<Value> copy = known(value);
    if (!copy) copy = Recompute(value, known, copies);
    return copies[value] = copy;
  }

  std::optional<Value> Recompute(Value value, Known known, Copies& copies) {
    Operation* op = value.getDefiningOp();
    if (op == nullptr) return std::nullopt;
    // A guess keeps the rows of the layer in which it is made.
    if (mlir::isa<graph::TakeRowsOp>(op)) return Copy(equations_.Inputs(value)[0], known, copies);
    if (!graph::IsRowOp(op) && !mlir::isa<graph::HadamardOp>(op)) return std::nullopt;

    llvm::SmallVector<Value> operands;
    for (const Value input : equations_.Inputs(value)) {
      const std::optional<Value> operand = Copy(input, known, copies);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    if (llvm::is_contained(operands, Value())) return OfZeros(op, operands);
    Operation* copy = made_.emplace_back(builder_.clone(*op));
    copy->setOperands(operands);
    copy->setLoc(location_);
    copy->removeAttr(kernel::kDevice);
    return copy->getResult(0);
  }

  // What the op gives when some of its operands are zeros.
  static std::optional<Value> OfZeros(Operation* op, llvm::ArrayRef<Value> operands) {
    if (mlir::isa<graph::MulOp, graph::ScaleOp, graph::RmsNormOp, graph::CenterOp>(op)) {
      return Value();
    }
    if (!mlir::isa<graph::AddOp>(op)) return std::nullopt;
    const Value other = operands[0] ? operands[0] : operands[1];
    if (other && other.getType() != op->getResult(0).getType()) return std::nullopt;
    return other;
  }

  // Makes one launch of the matmul and the ops around it, as far as they fit its regions.
  void Fuse(graph::MatmulOp matmul, bool with_epilogue) {
    auto* const at = llvm::find(made_, matmul.getOperation());
    llvm::SmallVector<Operation*> before(made_.begin(), at);
    llvm::SmallVector<Operation*> after(at + 1, made_.end());
    with_epilogue &=
        llvm::all_of(after, [](Operation* op) { return op->hasTrait<graph::ColumnLocal>(); });
    made_.clear();
    if (!with_epilogue) std::swap(made_, after);
    kernel::FusedMatmulOp fused = FuseMatmul(matmul, after);
    made_.push_back(fused);
    while (!before.empty() && graph::IsRowOp(before.back())) {
      // What an op outside still reads must stay outside too.
      const auto inside = [&](Operation* user) { return fused->isAncestor(user); };
      if (!llvm::all_of(before.back()->getUsers(), inside)) break;
      before.pop_back_val()->moveBefore(&fused.getPrologue().front().front());
    }
    llvm::append_range(made_, before);
  }

  void Prune() {
    for (size_t i = made_.size(); i-- > 0;) {
      if (!made_[i]->use_empty()) continue;
      made_[i]->erase();
      made_.erase(made_.begin() + i);
    }
  }

  const UnfusedEquations& equations_;
  Operation* anchor_;
  mlir::Location location_;
  mlir::OpBuilder builder_;
  llvm::SmallVector<Operation*> made_;
};

// Such as "blk.3.look_ahead", for a value of layer 3.
mlir::Location GuessLocation(Value value, std::string_view stem) {
  const std::vector<LayeredName> names = SplitLabel(LabelOf(value.getLoc()));
  if (names.empty() || names[0].layers.empty()) return Labelled(value.getContext(), stem);
  return Labelled(value.getContext(),
                  Cat(names[0].prefix, FormatLayers(names[0].layers), ".", stem));
}

// The first op that needs a fetch's experts, or null.
Operation* FirstReader(graph::FetchOp fetch) {
  Operation* first = nullptr;
  for (Operation* user : fetch->getUsers()) {
    user = fetch->getBlock()->findAncestorOpInBlock(*user);
    if (first == nullptr || Precedes(user, first)) first = user;
  }
  return first;
}

class Guesser {
 public:
  explicit Guesser(mlir::func::FuncOp function) : equations_(function) {
    const auto fetches = llvm::to_vector(function.getOps<graph::FetchOp>());
    for (size_t i = 0; i < fetches.size(); ++i) {
      Guess(fetches[i], i > 0 ? fetches[i - 1] : graph::FetchOp());
    }
    layers_ = std::ssize(fetches);
  }

  Decision Explain() const {
    return {"router look-ahead",
            Cat("guesses for ", one_step_, " of ", layers_, " layers of experts",
                two_step_ > 0 ? Cat(", and for ", two_step_, " in two steps too") : ""),
            "a guess needs a router that reads the residual, and an earlier layer's attention"};
  }

 private:
  void Guess(graph::FetchOp fetch, graph::FetchOp last_fetch) {
    const std::optional<Router> router = FindRouter(equations_, fetch);
    if (!router) return;
    const std::optional<EarlierLayer> earlier = FindEarlierLayer(equations_, router->residual);
    const Value attended = earlier ? equations_.Stored(earlier->attended) : Value();
    if (!attended) return;

    // As early as can be, but the reads that are certain start first.
    Operation* anchor = attended.getDefiningOp();
    const bool routed = last_fetch && Precedes(anchor, last_fetch);
    anchor = (routed ? last_fetch.getOperation() : anchor)->getNextNode();
    while (IsResource(anchor)) anchor = anchor->getNextNode();
    if (!GuessWriter(equations_, anchor, GuessLocation(earlier->attended, "look_ahead"))
             .Guess(*router, attended, fetch.getNumber(), /*two_step=*/false)) {
      return;
    }
    ++one_step_;

    Operation* experts = routed ? FirstReader(last_fetch) : nullptr;
    if (experts == nullptr) return;
    for (const Value sum : earlier->sums) {
      GuessWriter writer(equations_, experts, GuessLocation(earlier->attended, "look_ahead_2"));
      const Value rows = writer.WithoutRouted(sum);
      if (!rows) continue;
      // With no shared expert, it would be the same guess again.
      if (rows != attended && writer.Guess(*router, rows, fetch.getNumber(), /*two_step=*/true)) {
        ++two_step_;
      }
      return;
    }
  }

  UnfusedEquations equations_;
  int64_t layers_ = 0;
  int64_t one_step_ = 0;
  int64_t two_step_ = 0;
};

struct LookAhead : impl::LookAheadBase<LookAhead> {
  void runOnOperation() override {
    for (mlir::func::FuncOp function : Collect<mlir::func::FuncOp>(getOperation())) {
      if (Collect<graph::FetchOp>(function).empty()) continue;
      if (!Collect<graph::GuessOp>(function).empty()) continue;
      Record(getOperation(), Guesser(function).Explain());
    }
  }
};

}  // namespace
}  // namespace lathe
