#include "frontends/models/builder.h"

#include <cmath>
#include <vector>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace lathe {
namespace {

using graph::Width;

Tensor Scale(Tensor x, float factor) {
  return x.builder->Add<graph::ScaleOp>(x.value.getType(), x.value, llvm::APFloat(factor));
}

Tensor Vector(Tensor like, const Module& tensor) {
  return {like.builder, like.builder->Weight(tensor.name, 1, Width(like.value))};
}

// A matrix may come with one factor for all of its weights, as NVFP4's do.
Tensor Rescaled(Tensor y, const Module& module) {
  const std::string name = module["scale"].name;
  return y.builder->Has(name) ? y * Tensor{y.builder, y.builder->Weight(name, 1, 1)} : y;
}

}  // namespace

GraphBuilder::GraphBuilder(const Checkpoint& checkpoint, mlir::Block* body,
                           mlir::Type cache_element)
    : checkpoint_(checkpoint),
      body_(body),
      cache_element_(cache_element),
      ops_(mlir::OpBuilder::atBlockEnd(body)) {}

const Format* GraphBuilder::CheckedFormat(const std::string& name, int64_t rows, int64_t width) {
  const auto found = checkpoint_.tensors.find(name);
  if (found == checkpoint_.tensors.end()) {
    status_.Update(Invalid("the tensor ", name, " is missing; the model is incomplete, so ",
                           "download or convert it again"));
    return FindFormat("f32");
  }
  const StoredTensor& tensor = found->second;
  const auto expected = rows == 1 ? std::vector{width} : std::vector{rows, width};
  if (tensor.shape == expected || tensor.shape == std::vector{rows, width}) return tensor.format;
  status_.Update(Invalid("the tensor ", tensor.name_in_file, " has the shape [",
                         absl::StrJoin(tensor.shape, ", "), "], but the configuration needs [",
                         absl::StrJoin(expected, ", "), "]; use files of one and the same model"));
  return FindFormat("f32");
}

mlir::Value GraphBuilder::Weight(const std::string& name, int64_t rows, int64_t width) {
  mlir::Value& weight = weights_[name];
  if (!weight) {
    const Format* format = CheckedFormat(name, rows, width);
    const int64_t panel = Has(name) ? checkpoint_.tensors.at(name).panel : 0;
    const auto type = graph::WeightType::get(ops_.getContext(), rows, width, format->name, panel);
    weight = Add<graph::WeightOp>(type, name).value;
  }
  return weight;
}

mlir::Value GraphBuilder::InputFor(const std::string& weight, mlir::Value x) {
  if (!Has(weight) || checkpoint_.tensors.at(weight).order.empty()) return x;
  const mlir::Value order = Weight(checkpoint_.tensors.at(weight).order, 1, Width(x));
  for (mlir::Operation* sibling : order.getUsers()) {
    if (sibling->getOperand(0) == x) return sibling->getResult(0);
  }
  return Add<graph::TakeColumnsOp>(x.getType(), x, order).value;
}

mlir::Value GraphBuilder::Cache(const std::string& name, bool keys, int64_t width,
                                int64_t head_size) {
  const auto type =
      graph::CacheType::get(ops_.getContext(), keys, width / head_size, head_size, cache_element_);
  return Add<graph::CacheOp>(type, name).value;
}

absl::Status GraphBuilder::Finish() const {
  RETURN_IF_ERROR(status_);
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (!weights_.contains(name)) {
      return Invalid("the tensor ", tensor.name_in_file, " has no place in a ",
                     checkpoint_.config.family, " model of this configuration; running without ",
                     "it would give wrong answers, so use a plain model of that family");
    }
  }
  return absl::OkStatus();
}

Tensor operator+(Tensor a, Tensor b) {
  return a.builder->Add<graph::AddOp>(a.value.getType(), a.value, b.value);
}

Tensor operator*(Tensor a, Tensor b) {
  return a.builder->Add<graph::MulOp>(a.value.getType(), a.value, b.value);
}

Tensor Silu(Tensor x) { return x.builder->Add<graph::SiluOp>(x.value.getType(), x.value); }

Tensor Embed(const Module& table, int64_t vocabulary, int64_t width) {
  GraphBuilder& b = *table.builder;
  const mlir::Value weight = b.Weight(table["weight"].name, vocabulary, width);
  return Rescaled(b.Add<graph::EmbedOp>(b.Rows(width), weight, b.tokens()), table);
}

Tensor Linear(Tensor x, const Module& module, int64_t width) {
  GraphBuilder& b = *x.builder;
  const mlir::Value weight = b.Weight(module["weight"].name, width, Width(x.value));
  const mlir::Value input = b.InputFor(module["weight"].name, x.value);
  const Tensor y =
      Rescaled(b.Add<graph::MatmulOp>(b.Rows(width), input, mlir::ValueRange(weight)), module);
  return b.Has(module["bias"].name) ? y + Vector(y, module["bias"]) : y;
}

Tensor RmsNorm(Tensor x, const Module& module, float epsilon) {
  const Tensor unit =
      x.builder->Add<graph::RmsNormOp>(x.value.getType(), x.value, llvm::APFloat(epsilon));
  return unit * Vector(x, module["weight"]);
}

Rotation Rotary(GraphBuilder& b, const RopeConfig& config) {
  const size_t pairs = config.frequencies.size();
  std::vector<float> frequencies(2 * pairs);
  for (size_t i = 0; i < pairs; ++i) {
    frequencies[config.adjacent_pairs ? 2 * i : i] = -config.frequencies[i];
    frequencies[config.adjacent_pairs ? 2 * i + 1 : i + pairs] = config.frequencies[i];
  }
  const mlir::Type type = b.Rows(std::ssize(frequencies));
  const Tensor angles = b.Add<graph::AnglesOp>(type, b.positions(), frequencies);
  return {Scale(b.Add<graph::CosOp>(type, angles.value), config.magnitude),
          Scale(b.Add<graph::SinOp>(type, angles.value), config.magnitude), config.adjacent_pairs};
}

Tensor Rope(Tensor x, const Rotation& r) {
  return x.builder->Add<graph::RopeOp>(x.value.getType(), x.value, r.cos.value, r.sin.value,
                                       r.adjacent);
}

Tensor CausalAttention(Tensor q, Tensor k, Tensor v, const Module& layer, AttentionShape shape) {
  GraphBuilder& b = *q.builder;
  const auto append = [&](Tensor x, bool keys) {
    const mlir::Value cache =
        b.Cache(layer[keys ? "keys" : "values"].name, keys, Width(x.value), shape.head_size);
    return b.Add<graph::AppendOp>(cache.getType(), x.value, cache, b.positions()).value;
  };
  const mlir::Value keys = append(k, true);
  const mlir::Value values = append(v, false);
  const mlir::Type type = graph::ScoresType(q.value.getContext(), Width(q.value) / shape.head_size);
  Tensor s = b.Add<graph::ScoresOp>(type, q.value, keys, b.positions());
  s = Scale(s, static_cast<float>(1 / std::sqrt(static_cast<double>(shape.head_size))));
  s = b.Add<graph::MaskOp>(type, s.value, b.positions(), static_cast<uint64_t>(shape.window));
  s = b.Add<graph::SoftmaxOp>(type, s.value);
  return b.Add<graph::MixOp>(q.value.getType(), s.value, values, b.positions());
}

}  // namespace lathe
