// The vocabulary in which a model family states its equations.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "frontends/checkpoint.h"
#include "ir/graph.h"
#include "llvm/Support/SaveAndRestore.h"

namespace lathe {

class GraphBuilder;

// One row of numbers per token.
struct Tensor {
  GraphBuilder* builder;
  mlir::Value value;
};

// A module of the model, such as "blk.0.attn_q": the common start of its tensors' names.
struct Module {
  GraphBuilder* builder;
  std::string name;

  Module operator[](const std::string& child) const {
    return {builder, name.empty() ? child : name + "." + child};
  }
};

// What rotary embedding needs to know of the step's positions.
struct Rotation {
  Tensor cos;
  Tensor sin;
  bool adjacent;
};

// A layer's two caches, with the step's rows in them.
struct KeysAndValues {
  mlir::Value keys;
  mlir::Value values;
};

// Builds the body of @forward. It keeps the first error and goes on with stand-ins of the right
// shape, so that equations need no checks.
class GraphBuilder {
 public:
  GraphBuilder(const Checkpoint& checkpoint, mlir::Block* body, mlir::Type cache_element);

  const ModelConfig& config() const { return checkpoint_.config; }
  Module root() { return {this, ""}; }
  mlir::Value tokens() const { return body_->getArgument(0); }
  mlir::Value positions() const { return body_->getArgument(1); }
  // What the host gives beside each token. A graph asks once.
  Tensor Features(int64_t width) { return Add<graph::FeaturesOp>(Rows(width)); }
  // Gives `x` to the host, as the `number`-th part of each row.
  void Tap(Tensor x, int64_t number);
  const std::vector<int64_t>& tapped_layers() const { return checkpoint_.taps; }

  bool Has(const std::string& name) const { return checkpoint_.tensors.contains(name); }
  bool HasNumber(const std::string& name) const;
  // In a stack of several matrices, each has `rows`.
  mlir::Value Weight(const std::string& name, int64_t rows, int64_t width, int64_t matrices = 1);
  // `x`, in the basis and the order of the weight's columns. Weights that agree share the result.
  mlir::Value InputFor(const std::string& weight, mlir::Value x);
  // Rows of a table, in the model's own basis.
  Tensor Unrotated(const std::string& table, Tensor rows);
  // Keeps the last `window` positions, or with 0 all of them.
  mlir::Value Cache(const std::string& name, graph::CacheKind kind, int64_t width,
                    int64_t head_size, int64_t window = 0);
  mlir::Value State(const std::string& name, int64_t heads, int64_t head_size) {
    return Cache(name, graph::CacheKind::kState, heads * head_size, head_size);
  }
  // Computed once for each of the configuration's ropes, at the start of the step.
  const Rotation& Rotary(const RopeConfig& rope);

  template <typename Op, typename... Arguments>
  Tensor Add(mlir::Type type, Arguments&&... arguments) {
    return Label(Op::create(ops_, ops_.getUnknownLoc(), type, arguments...));
  }
  // Ops are labelled with the module of their weight, or else as their newest operand is. While the
  // result lives, they get this name.
  [[nodiscard]] llvm::SaveAndRestore<std::string> Within(const std::string& name) {
    return {part_, name};
  }
  mlir::OpBuilder& ops() { return ops_; }
  mlir::Type Rows(int64_t width) const { return graph::RowsType(ops_.getContext(), width); }

  // The first error, or else one about a tensor that the equations did not use.
  absl::Status Finish() const;

 private:
  const Format* CheckedFormat(const std::string& name, std::vector<int64_t> shape);
  Tensor Rotated(const std::string& weight, Tensor x);
  Tensor Label(mlir::Operation* op);

  const Checkpoint& checkpoint_;
  mlir::Block* body_;
  mlir::Type cache_element_;
  mlir::OpBuilder ops_;
  std::map<std::string, mlir::Value> weights_;
  std::map<const RopeConfig*, Rotation> rotations_;
  llvm::DenseMap<std::pair<mlir::Value, int>, Tensor> rotated_inputs_;  // By RotatedBasis::regroup.
  std::set<std::string> rotated_weights_;
  std::string part_;
  absl::Status status_;
};

inline int64_t Width(Tensor x) { return graph::Width(x.value); }

// The tensor of this very name, the same for every token.
Tensor Vector(const Module& tensor, int64_t width);

// A narrower operand repeats along the other's row.
Tensor operator+(Tensor a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor operator+(Tensor x, double amount);
Tensor operator*(Tensor x, double factor);

Tensor Silu(Tensor x);
Tensor Gelu(Tensor x);
Tensor Sigmoid(Tensor x);
Tensor Tanh(Tensor x);
Tensor Exp(Tensor x);
Tensor Softplus(Tensor x);
Tensor Clamp(Tensor x, float low, float high);

// These treat a row as `groups` equal runs of columns, such as heads, and work on each.
Tensor Slice(Tensor x, int64_t offset, int64_t size, int64_t groups = 1);
Tensor Concat(Tensor a, Tensor b, int64_t groups = 1);
// x / sqrt(mean(x * x) + epsilon)
Tensor Normalize(Tensor x, float epsilon, int64_t groups = 1);
// The same times the module's weight, which the groups share.
Tensor RmsNorm(Tensor x, const Module& module, float epsilon, int64_t groups = 1);

// x - mean(x)
Tensor Center(Tensor x);
Tensor LayerNorm(Tensor x, const Module& module, float epsilon);

// The table's row for each token, or for each of other `indices`.
Tensor Embed(const Module& table, int64_t rows, int64_t width, mlir::Value indices = nullptr);
// Adds the module's bias, if it has one.
Tensor Linear(Tensor x, const Module& module, int64_t width);

// In each head, turns as many dimensions as the rotation has, from `first` on.
Tensor Rope(Tensor x, const Rotation& rotation, int64_t head_size, int64_t first = 0);

// Appends k and v to the layer's caches.
KeysAndValues Remember(Tensor k, Tensor v, const Module& layer, const AttentionConfig& config);
// Attention over all that the caches hold. `sinks` is a vector of one logit for each head.
Tensor Attend(Tensor q, KeysAndValues past, const AttentionConfig& config,
              mlir::Value sinks = nullptr);

}  // namespace lathe
