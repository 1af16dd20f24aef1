#include "frontends/models/builder.h"

#include <cmath>
#include <vector>

#include "absl/strings/str_join.h"
#include "ir/op_order.h"
#include "ir/origin.h"
#include "support/status.h"

namespace lathe {
namespace {

using graph::Width;

// A vector becomes rows only where an op cannot take it as it is.
mlir::Value AsRows(Tensor x) {
  if (graph::IsRows(x.value.getType()) || graph::IsScores(x.value.getType())) return x.value;
  return x.builder->Add<graph::BroadcastOp>(x.builder->Rows(Width(x)), x.value).value;
}

// An op whose result is of its first operand's shape.
template <typename Op, typename... Arguments>
Tensor Map(Tensor x, const Arguments&... arguments) {
  const mlir::Value input = AsRows(x);
  return x.builder->Add<Op>(input.getType(), input, arguments...);
}

template <typename Op>
Tensor Commutative(Tensor a, Tensor b) {
  const auto rank = [](Tensor x) { return std::pair(Width(x), graph::IsRows(x.value.getType())); };
  return rank(a) < rank(b) ? Map<Op>(b, a.value) : Map<Op>(a, b.value);
}

// A matrix may come with one factor for all of its weights, as NVFP4's do.
Tensor Rescaled(Tensor y, const Module& module) {
  const std::string name = module["scale"].name;
  return y.builder->HasNumber(name) ? y * Vector(module["scale"], 1) : y;
}

std::string ModuleOf(llvm::StringRef tensor) {
  const auto [module, last] = tensor.rsplit('.');
  return (llvm::is_contained({"weight", "bias", "scale"}, last) ? module : tensor).str();
}

// The operand's op that tells most about this one: that of scores, of a weight, or else the newest.
mlir::Operation* Source(mlir::Operation* op) {
  const auto rank = [&](mlir::Value value) {
    if (graph::IsScores(value.getType())) return 3;
    if (mlir::isa<graph::WeightType>(value.getType())) return 2;
    return graph::IsRows(value.getType()) || graph::IsState(value.getType()) ? 1 : 0;
  };
  mlir::Value best;
  for (const mlir::Value value : op->getOperands()) {
    if (value.getDefiningOp() == nullptr) continue;
    if (!best || rank(value) > rank(best) ||
        (rank(value) == rank(best) && Precedes(best.getDefiningOp(), value.getDefiningOp()))) {
      best = value;
    }
  }
  return best ? best.getDefiningOp() : nullptr;
}

}  // namespace

Tensor GraphBuilder::Label(mlir::Operation* op) {
  std::string label = part_;
  if (auto name = op->getAttrOfType<mlir::StringAttr>("name")) {
    label = ModuleOf(name);
  } else if (mlir::Operation* source = label.empty() ? Source(op) : nullptr) {
    label = LabelOf(source->getLoc());
    // Attention has no tensor of its own, and is named beside its queries'.
    if (mlir::isa<graph::ScoresOp>(op))
      label.replace(label.rfind('.') + 1, label.npos, "attention");
  }
  if (!label.empty()) op->setLoc(Labelled(op->getContext(), label));
  return {this, op->getResult(0)};
}

GraphBuilder::GraphBuilder(const Checkpoint& checkpoint, mlir::Block* body,
                           mlir::Type cache_element)
    : checkpoint_(checkpoint),
      body_(body),
      cache_element_(cache_element),
      ops_(mlir::OpBuilder::atBlockEnd(body)) {}

const Format* GraphBuilder::CheckedFormat(const std::string& name, std::vector<int64_t> shape) {
  if (checkpoint_.assumed) return checkpoint_.assumed(name, shape[1], shape[2]);
  const auto found = checkpoint_.tensors.find(name);
  if (found == checkpoint_.tensors.end()) {
    status_.Update(Invalid("the tensor ", name, " is missing; the model is incomplete, so ",
                           "download or convert it again"));
    return FindFormat("f32");
  }
  const StoredTensor& tensor = found->second;
  while (tensor.shape != shape && shape.size() > 1 && shape[0] == 1) shape.erase(shape.begin());
  if (tensor.shape != shape && shape.size() > 1 && shape.back() == 1) shape.pop_back();
  if (tensor.shape == shape) return tensor.format;
  status_.Update(Invalid("the tensor ", tensor.name_in_file, " has the shape [",
                         absl::StrJoin(tensor.shape, ", "), "], but the configuration needs [",
                         absl::StrJoin(shape, ", "), "]; use files of one and the same model"));
  return FindFormat("f32");
}

bool GraphBuilder::HasNumber(const std::string& name) const {
  return Has(name) && llvm::product_of(checkpoint_.tensors.at(name).shape) == 1;
}

mlir::Value GraphBuilder::Weight(const std::string& name, int64_t rows, int64_t width,
                                 int64_t matrices) {
  const Format* format = CheckedFormat(name, {matrices, rows, width});
  const int64_t panel = Has(name) ? checkpoint_.tensors.at(name).panel : 0;
  const auto type =
      graph::WeightType::get(ops_.getContext(), rows, width, format->name, panel, matrices);
  mlir::Value& weight = weights_[name];
  if (!weight || weight.getType() != type) weight = Add<graph::WeightOp>(type, name).value;
  return weight;
}

mlir::Value GraphBuilder::InputFor(const std::string& weight, mlir::Value x) {
  const auto part = Within(ModuleOf(weight));
  x = Rotated(weight, {this, x}).value;
  if (!Has(weight) || checkpoint_.tensors.at(weight).order.empty()) return x;
  const mlir::Value order = Weight(checkpoint_.tensors.at(weight).order, 1, Width(x));
  for (mlir::Operation* sibling : order.getUsers()) {
    if (sibling->getOperand(0) == x) return sibling->getResult(0);
  }
  return Add<graph::TakeColumnsOp>(x.getType(), x, order).value;
}

Tensor GraphBuilder::Rotated(const std::string& weight, Tensor x) {
  if (!status_.ok() || !Has(weight) || checkpoint_.tensors.at(weight).basis.signs.empty()) return x;
  const StoredTensor& tensor = checkpoint_.tensors.at(weight);
  rotated_weights_.insert(weight);
  const auto [entry, is_new] = rotated_inputs_.try_emplace({x.value, tensor.basis.regroup}, x);
  if (!is_new) return entry->second;
  if (const RecurrentConfig& r = config().recurrent; tensor.basis.regroup) {
    const Tensor tiled = x;
    const int64_t tile = r.key_heads * r.value_size;
    x = Slice(tiled, 0, tile);
    while (Width(x) < Width(tiled)) x = Concat(x, Slice(tiled, Width(x), tile), r.key_heads);
  }
  x = x * Vector(root()[tensor.basis.signs], tensor.shape.back());
  return entry->second = Map<graph::HadamardOp>(x, static_cast<uint64_t>(tensor.basis.block));
}

Tensor GraphBuilder::Unrotated(const std::string& table, Tensor rows) {
  if (!status_.ok() || !Has(table) || checkpoint_.tensors.at(table).basis.signs.empty()) {
    return rows;
  }
  const RotatedBasis& basis = checkpoint_.tensors.at(table).basis;
  const auto part = Within(ModuleOf(table));
  rotated_weights_.insert(table);
  const Tensor turned = Map<graph::HadamardOp>(rows, static_cast<uint64_t>(basis.block));
  return turned * Vector(root()[basis.signs], Width(rows));
}

mlir::Value GraphBuilder::Cache(const std::string& name, graph::CacheKind kind, int64_t width,
                                int64_t head_size, int64_t window) {
  if (window >= config().max_context) window = 0;
  const mlir::Type element = kind == graph::CacheKind::kState ? ops_.getF32Type() : cache_element_;
  const auto type =
      graph::CacheType::get(ops_.getContext(), kind, width / head_size, head_size, element, window);
  return Add<graph::CacheOp>(type, name).value;
}

void GraphBuilder::Tap(Tensor x, int64_t number) {
  graph::TapOp::create(ops_, x.value.getLoc(), x.value, static_cast<uint64_t>(number));
}

absl::Status GraphBuilder::Finish() const {
  if (!status_.ok() || checkpoint_.assumed) return status_;
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (weights_.contains(name) && !tensor.basis.signs.empty() &&
        !rotated_weights_.contains(name)) {
      return Invalid("the tensor ", tensor.name_in_file, " is rotated, which lathe supports only ",
                     "for linear layers and embeddings; use a checkpoint that is not rotated");
    }
    if (!weights_.contains(name) && checkpoint_.equations) {
      return Invalid("no op takes the weight ", name, "; use it, or Drop it if it is not needed");
    }
    if (!weights_.contains(name)) {
      return Invalid("the tensor ", tensor.name_in_file, " has no place in a ",
                     checkpoint_.config.family, " model of this configuration; running without ",
                     "it would give wrong answers, so use a plain model of that family");
    }
  }
  return absl::OkStatus();
}

const Rotation& GraphBuilder::Rotary(const RopeConfig& rope) {
  if (const auto known = rotations_.find(&rope); known != rotations_.end()) return known->second;
  const mlir::OpBuilder::InsertionGuard guard(ops_);
  ops_.setInsertionPointToStart(body_);
  const auto part = Within("rope");
  const size_t pairs = rope.frequencies.size();
  std::vector<float> frequencies(2 * pairs);
  for (size_t i = 0; i < pairs; ++i) {
    frequencies[rope.adjacent_pairs ? 2 * i : i] = -rope.frequencies[i];
    frequencies[rope.adjacent_pairs ? 2 * i + 1 : i + pairs] = rope.frequencies[i];
  }
  const Tensor angles =
      Add<graph::AnglesOp>(Rows(std::ssize(frequencies)), positions(), frequencies);
  return rotations_[&rope] = {Map<graph::CosOp>(angles) * rope.magnitude,
                              Map<graph::SinOp>(angles) * rope.magnitude, rope.adjacent_pairs};
}

Tensor Vector(const Module& tensor, int64_t width) {
  return {tensor.builder, tensor.builder->Weight(tensor.name, 1, width)};
}

Tensor operator+(Tensor a, Tensor b) { return Commutative<graph::AddOp>(a, b); }
Tensor operator*(Tensor a, Tensor b) { return Commutative<graph::MulOp>(a, b); }

Tensor operator+(Tensor x, double amount) {
  return Map<graph::ShiftOp>(x, llvm::APFloat(static_cast<float>(amount)));
}

Tensor operator*(Tensor x, double factor) {
  return factor == 1 ? x : Map<graph::ScaleOp>(x, llvm::APFloat(static_cast<float>(factor)));
}

Tensor Silu(Tensor x) { return Map<graph::SiluOp>(x); }
Tensor Gelu(Tensor x) { return Map<graph::GeluOp>(x); }
Tensor Sigmoid(Tensor x) { return Map<graph::SigmoidOp>(x); }
Tensor Tanh(Tensor x) { return Map<graph::TanhOp>(x); }
Tensor Exp(Tensor x) { return Map<graph::ExpOp>(x); }
Tensor Softplus(Tensor x) { return Map<graph::SoftplusOp>(x); }
Tensor Center(Tensor x) { return Map<graph::CenterOp>(x); }

Tensor Clamp(Tensor x, float low, float high) {
  return Map<graph::ClampOp>(x, llvm::APFloat(low), llvm::APFloat(high));
}

Tensor Slice(Tensor x, int64_t offset, int64_t size, int64_t groups) {
  if (size * groups == Width(x)) return x;
  return x.builder->Add<graph::SliceOp>(x.builder->Rows(size * groups), AsRows(x),
                                        static_cast<uint64_t>(offset),
                                        static_cast<uint64_t>(groups));
}

Tensor Concat(Tensor a, Tensor b, int64_t groups) {
  const mlir::Value lhs = AsRows(a);
  return a.builder->Add<graph::ConcatOp>(a.builder->Rows(Width(a) + Width(b)), lhs, AsRows(b),
                                         static_cast<uint64_t>(groups));
}

Tensor Normalize(Tensor x, float epsilon, int64_t groups) {
  return Map<graph::RmsNormOp>(x, llvm::APFloat(epsilon), static_cast<uint64_t>(groups));
}

Tensor RmsNorm(Tensor x, const Module& module, float epsilon, int64_t groups) {
  const auto part = x.builder->Within(module.name);
  const Tensor unit = Normalize(x, epsilon, groups);
  return unit * Vector(module["weight"], Width(x) / groups);
}

Tensor LayerNorm(Tensor x, const Module& module, float epsilon) {
  const auto part = x.builder->Within(module.name);
  const Tensor y = RmsNorm(Center(x), module, epsilon);
  return y + Vector(module["bias"], Width(x));
}

Tensor Embed(const Module& table, int64_t rows, int64_t width, mlir::Value indices) {
  GraphBuilder& b = *table.builder;
  const mlir::Value weight = b.Weight(table["weight"].name, rows, width);
  const Tensor found = b.Add<graph::EmbedOp>(b.Rows(width), weight, indices ? indices : b.tokens());
  return Rescaled(b.Unrotated(table["weight"].name, found), table);
}

Tensor Linear(Tensor x, const Module& module, int64_t width) {
  GraphBuilder& b = *x.builder;
  const mlir::Value weight = b.Weight(module["weight"].name, width, Width(x));
  const mlir::Value input = b.InputFor(module["weight"].name, x.value);
  const Tensor y =
      Rescaled(b.Add<graph::MatmulOp>(b.Rows(width), input, mlir::ValueRange(weight)), module);
  return b.Has(module["bias"].name) ? y + Vector(module["bias"], width) : y;
}

Tensor Rope(Tensor x, const Rotation& r, int64_t head_size, int64_t first) {
  return Map<graph::RopeOp>(x, r.cos.value, r.sin.value, r.adjacent, static_cast<uint64_t>(first),
                            static_cast<uint64_t>(head_size - first - Width(r.cos)));
}

KeysAndValues Remember(Tensor k, Tensor v, const Module& layer, const AttentionConfig& config) {
  GraphBuilder& b = *k.builder;
  const auto append = [&](Tensor x, const char* name, graph::CacheKind kind) {
    const mlir::Value cache =
        b.Cache(layer[name].name, kind, Width(x), config.head_size, config.window);
    return b.Add<graph::AppendOp>(cache.getType(), x.value, cache, b.positions()).value;
  };
  return {append(k, "keys", graph::CacheKind::kKeys),
          append(v, "values", graph::CacheKind::kValues)};
}

Tensor Attend(Tensor q, KeysAndValues past, const AttentionConfig& config, mlir::Value sinks) {
  GraphBuilder& b = *q.builder;
  const mlir::Type type = graph::ScoresType(q.value.getContext(), config.heads);
  Tensor s =
      b.Add<graph::ScoresOp>(type, q.value, past.keys, b.positions(), config.ahead) * config.scale;
  s = b.Add<graph::MaskOp>(type, s.value, b.positions(), static_cast<uint64_t>(config.window),
                           config.ahead);
  s = b.Add<graph::SoftmaxOp>(type, s.value, sinks);
  return b.Add<graph::MixOp>(q.value.getType(), s.value, past.values, b.positions(), config.ahead);
}

}  // namespace lathe
