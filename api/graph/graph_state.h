// What lies behind a jit::Graph: checked calls of the families' builder. They are kept, and made
// anew for each compilation, since the IR's types depend on options and on where weights come from.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "frontends/models/builder.h"
#include "frontends/raw_checkpoint.h"
#include "lathe/graph.h"
#include "support/status.h"

namespace lathe::jit {

using Operands = std::span<const lathe::Tensor>;

struct Node {
  int64_t width = 1;
  std::function<lathe::Tensor(GraphBuilder&, Operands)> build;
  std::vector<size_t> inputs;
  bool varies = false;  // From token to token.
  size_t routing = 0;   // The node whose slots its row is made of, if any.
  int64_t experts = 0;  // That a routing chooses from.
};

struct GraphState : RawCheckpoint {
  GraphState();
  explicit GraphState(RawCheckpoint files) : RawCheckpoint(std::move(files)) {}

  // The handles' private parts.
  static const std::shared_ptr<GraphState>& Of(const auto& handle) { return handle.graph_; }
  static const std::string& Name(const Module& module) { return module.name_; }
  static size_t Index(const Tensor& x) { return x.node_; }
  static auto& Choice(auto& routing) { return routing.choice_; }
  static Module MakeModule(std::shared_ptr<GraphState> graph, std::string name) {
    return {std::move(graph), std::move(name)};
  }
  static Tensor MakeTensor(std::shared_ptr<GraphState> graph, size_t node) {
    Tensor x;
    x.graph_ = std::move(graph);
    x.node_ = node;
    return x;
  }

  // Keeps the first error. Returns whether there is still none.
  template <typename... Parts>
  bool Require(bool holds, const Parts&... otherwise) {
    if (!holds && status.ok()) status = Invalid(otherwise...);
    return status.ok();
  }

  // The name of the module's weight, which may be absent.
  std::string WeightOf(const std::string& module) const;
  // Hands an op the module's weight, which must have `rank` sides. Null after an error.
  const StoredTensor* Take(std::string_view op, const std::string& module, size_t rank);

  std::vector<Node> nodes = {Node()};  // The first stands in for any result after an error.
  // The weights that ops have taken, and whether under their own names or only as copies.
  std::map<std::string, bool> taken;
  std::string last_taken;  // To say where an error is.
  std::set<std::string> caches;
  std::vector<std::shared_ptr<const RopeConfig>> ropes;  // All different.
  int64_t positions = INT32_MAX;                         // That all tables have a row for.
  absl::Status status;
};

}  // namespace lathe::jit
