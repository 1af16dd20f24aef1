// The vocabulary in which a model family states its equations.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "frontends/checkpoint.h"
#include "ir/graph.h"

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

struct AttentionShape {
  int64_t head_size;
  int64_t window;  // 0 is none.
};

// Builds the body of @forward. It keeps the first error and goes on with stand-ins of the right
// shape, so that equations need no checks.
class GraphBuilder {
 public:
  GraphBuilder(const Checkpoint& checkpoint, mlir::Block* body, mlir::Type cache_element);

  Module root() { return {this, ""}; }
  mlir::Value tokens() const { return body_->getArgument(0); }
  mlir::Value positions() const { return body_->getArgument(1); }

  bool Has(const std::string& name) const { return checkpoint_.tensors.contains(name); }
  mlir::Value Weight(const std::string& name, int64_t rows, int64_t width);
  // `x`, with its columns in the order that the weight has them in.
  mlir::Value InputFor(const std::string& weight, mlir::Value x);
  mlir::Value Cache(const std::string& name, bool keys, int64_t width, int64_t head_size);

  template <typename Op, typename... Arguments>
  Tensor Add(mlir::Type type, Arguments&&... arguments) {
    return {this, Op::create(ops_, ops_.getUnknownLoc(), type, arguments...)->getResult(0)};
  }
  mlir::Type Rows(int64_t width) const { return graph::RowsType(ops_.getContext(), width); }

  // The first error, or else one about a tensor that the equations did not use.
  absl::Status Finish() const;

 private:
  const Format* CheckedFormat(const std::string& name, int64_t rows, int64_t width);

  const Checkpoint& checkpoint_;
  mlir::Block* body_;
  mlir::Type cache_element_;
  mlir::OpBuilder ops_;
  std::map<std::string, mlir::Value> weights_;
  absl::Status status_;
};

Tensor operator+(Tensor a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor Silu(Tensor x);

Tensor Embed(const Module& table, int64_t vocabulary, int64_t width);
// Adds the module's bias, if it has one.
Tensor Linear(Tensor x, const Module& module, int64_t width);
Tensor RmsNorm(Tensor x, const Module& module, float epsilon);

Rotation Rotary(GraphBuilder& builder, const RopeConfig& config);
Tensor Rope(Tensor x, const Rotation& rotation);

// Appends k and v to the layer's cache, and attends over all that the cache then holds.
Tensor CausalAttention(Tensor q, Tensor k, Tensor v, const Module& layer, AttentionShape shape);

}  // namespace lathe
