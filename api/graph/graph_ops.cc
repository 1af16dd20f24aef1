// The ops of lathe/graph.h. Each checks what the families' builder trusts its callers with.
#include <algorithm>
#include <cmath>

#include "api/graph/graph_state.h"
#include "frontends/architectures.h"
#include "frontends/model_file.h"
#include "frontends/models/experts.h"
#include "frontends/rope.h"

namespace lathe::jit {
namespace {

constexpr int64_t kWidestHead = 1 << 16;

// One use of an op. After an error its getters give harmless values, and it adds nothing.
class Call {
 public:
  Call(std::string_view op, std::initializer_list<Tensor> inputs, const Module* module = nullptr)
      : op_(op) {
    if (module != nullptr) graph_ = GraphState::Of(*module);
    for (const Tensor& x : llvm::reverse(inputs)) {
      if (GraphState::Of(x)) graph_ = GraphState::Of(x);
    }
    if (!graph_) graph_ = std::make_shared<GraphState>();  // Only to carry the error.
    for (const Tensor& x : inputs) {
      Require(x.width() > 0, "an operand is an empty tensor; assign it the result of an op");
      const size_t index = ok() && Owns(x) ? GraphState::Index(x) : 0;
      node_.inputs.push_back(index);
      node_.varies |= graph_->nodes[index].varies;
      if (node_.routing == 0) node_.routing = graph_->nodes[index].routing;
    }
  }

  GraphState& graph() const { return *graph_; }
  bool ok() const { return graph_->status.ok(); }
  Node& result() { return node_; }
  const Node& input(size_t i) const { return graph_->nodes[node_.inputs[i]]; }

  template <typename... Parts>
  bool Require(bool holds, const Parts&... otherwise) const {
    if (holds) return ok();
    const std::string& last = graph_->last_taken;
    return graph_->Require(false, op_, ": ", otherwise...,
                           last.empty() ? "" : Cat(" (the last weight was ", Quote(last), ")"));
  }

  void RequireRows() const {
    for (const size_t index : node_.inputs) {
      Require(graph_->nodes[index].varies, "an operand is the same for every token, but must come ",
              "from Embed or EmbedPositions");
    }
  }

  // The width of each.
  int64_t Groups(size_t i, int64_t groups) const {
    const bool divides = groups >= 1 && input(i).width % groups == 0;
    return Require(divides, "a width of ", input(i).width, " does not divide into ", groups,
                   " groups")
               ? input(i).width / groups
               : 1;
  }

  // How many.
  int64_t Heads(size_t i, int64_t head_size) const {
    Require(head_size >= 1 && head_size <= kWidestHead, "head_size is ", head_size,
            ", but must be from 1 to ", kWidestHead);
    if (!ok()) return 1;
    return Require(input(i).width % head_size == 0, "a width of ", input(i).width,
                   " is not whole heads of ", head_size)
               ? input(i).width / head_size
               : 1;
  }

  float Finite(std::string_view what, double value) const {
    const auto rounded = static_cast<float>(value);
    Require(std::isfinite(rounded), what, " is ", value, ", but must be finite in f32");
    return rounded;
  }

  // The shape of the module's weight, whose last side must be `width` unless that is 0. The builder
  // finds a vector by its own name, and a matrix as NAME.weight.
  std::vector<int64_t> Weight(const Module& module, size_t rank, int64_t width = 0) {
    const std::string& name = GraphState::Name(module);
    const StoredTensor* weight = Owns(module) ? graph_->Take(op_, name, rank) : nullptr;
    if (weight != nullptr) {
      const std::string own = graph_->WeightOf(name);
      const std::string used = rank == 1 ? own : name + ".weight";
      if (used != own) graph_->checkpoint.tensors[used] = *weight;
      graph_->taken[used] = true;
      graph_->Require(width == 0 || weight->shape.back() == width, op_, ": the weight ", Quote(own),
                      " has a width of ", weight->shape.back(), ", where ", width, " is needed");
    }
    return ok() ? weight->shape : std::vector<int64_t>(rank, 1);
  }

  // The name of such a vector, or an empty one.
  std::string OptionalVector(const std::optional<Module>& module, int64_t width) {
    if (!module) return "";
    Weight(*module, 1, width);
    return graph_->WeightOf(GraphState::Name(*module));
  }

  Tensor Add(int64_t width, decltype(Node::build) build) {
    if (!Require(width <= kWidest, "its result would have a width of ", width, ", and the most is ",
                 kWidest)) {
      return GraphState::MakeTensor(graph_, 0);
    }
    node_.width = width;
    node_.build = std::move(build);
    graph_->nodes.push_back(std::move(node_));
    return GraphState::MakeTensor(graph_, graph_->nodes.size() - 1);
  }

  // Of the first operand's width.
  Tensor Map(std::function<lathe::Tensor(lathe::Tensor)> op) {
    return Add(input(0).width,
               [op = std::move(op)](GraphBuilder&, Operands x) { return op(x[0]); });
  }

 private:
  bool Owns(const auto& handle) const {
    graph_->status.Update(GraphState::Of(handle)->status);
    return Require(GraphState::Of(handle) == graph_,
                   "its operands belong to two graphs; take them all from one");
  }

  std::string_view op_;
  std::shared_ptr<GraphState> graph_;
  Node node_;
};

Tensor Lookup(std::string_view op, const Module& table, bool by_position) {
  Call call(op, {}, &table);
  const std::vector<int64_t> shape = call.Weight(table, 2);
  const std::string& name = GraphState::Name(table);
  call.Require(!call.ok() || call.graph().checkpoint.tensors.at(name + ".weight").order.empty(),
               "a table cannot have been quantized with desc_act; use the original weights");
  if (by_position) call.graph().positions = std::min(call.graph().positions, shape[0]);
  call.result().varies = true;
  return call.Add(shape[1], [=](GraphBuilder& b, Operands) {
    return lathe::Embed(b.root()[name], shape[0], shape[1], by_position ? b.positions() : nullptr);
  });
}

Tensor Elementwise(std::string_view op, const Tensor& a, const Tensor& b,
                   lathe::Tensor (*join)(lathe::Tensor, lathe::Tensor)) {
  Call call(op, {a, b});
  const bool second = call.input(1).width < call.input(0).width;
  const Node& narrow = call.input(second ? 1 : 0);
  const int64_t width = call.input(second ? 0 : 1).width;
  call.Require(
      narrow.width == width || narrow.width == 1 || (!narrow.varies && width % narrow.width == 0),
      "the widths ", a.width(), " and ", b.width(), " do not match");
  return call.Add(width, [join](GraphBuilder&, Operands x) { return join(x[0], x[1]); });
}

Tensor Normalized(Call& call, double epsilon, int64_t groups, const std::string& label = "") {
  call.Groups(0, groups);
  const float added = call.Finite("epsilon", epsilon);
  call.Require(added >= 0, "epsilon is ", epsilon, ", but cannot be negative");
  return call.Map([=](lathe::Tensor x) {
    const auto part = x.builder->Within(label);
    return lathe::Normalize(x, added, groups);
  });
}

// After the module that holds the last weight's, so that dumps show it in its layer.
std::string NewCache(GraphState& graph) {
  std::string name = graph.last_taken;
  for (int i = 0; i < 2; ++i) name.resize(name.find('.') == name.npos ? 0 : name.rfind('.'));
  if (name.empty() || graph.caches.contains(name)) {
    name += Cat(name.empty() ? "" : ".", "attention_", graph.caches.size());
  }
  return *graph.caches.insert(name).first;
}

mlir::Value VectorIfNamed(GraphBuilder& b, const std::string& name, int64_t width) {
  return name.empty() ? nullptr : lathe::Vector(b.root()[name], width).value;
}

}  // namespace

Tensor Embed(const Module& table) { return Lookup("Embed", table, false); }
Tensor EmbedPositions(const Module& table) { return Lookup("EmbedPositions", table, true); }

Tensor Vector(const Module& module) {
  Call call("Vector", {}, &module);
  const int64_t width = call.Weight(module, 1)[0];
  const std::string name = call.graph().WeightOf(GraphState::Name(module));
  return call.Add(width,
                  [=](GraphBuilder& b, Operands) { return lathe::Vector(b.root()[name], width); });
}

Tensor Linear(const Tensor& x, const Module& module) {
  Call call("Linear", {x}, &module);
  call.RequireRows();
  const int64_t width = call.Weight(module, 2, x.width())[0];
  call.result().routing = 0;
  return call.Add(width, [width, name = GraphState::Name(module)](GraphBuilder& b, Operands x) {
    return lathe::Linear(x[0], b.root()[name], width);
  });
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  return Elementwise("a + b", a, b, lathe::operator+);
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return Elementwise("a * b", a, b, lathe::operator*);
}

Tensor operator+(const Tensor& x, double amount) {
  Call call("x + amount", {x});
  return call.Map([by = call.Finite("the amount", amount)](lathe::Tensor x) { return x + by; });
}

Tensor operator*(const Tensor& x, double factor) {
  Call call("x * factor", {x});
  return call.Map([by = call.Finite("the factor", factor)](lathe::Tensor x) { return x * by; });
}

Tensor Silu(const Tensor& x) { return Call("Silu", {x}).Map(lathe::Silu); }
Tensor Gelu(const Tensor& x) { return Call("Gelu", {x}).Map(lathe::Gelu); }
Tensor Sigmoid(const Tensor& x) { return Call("Sigmoid", {x}).Map(lathe::Sigmoid); }
Tensor Tanh(const Tensor& x) { return Call("Tanh", {x}).Map(lathe::Tanh); }
Tensor Exp(const Tensor& x) { return Call("Exp", {x}).Map(lathe::Exp); }
Tensor Softplus(const Tensor& x) { return Call("Softplus", {x}).Map(lathe::Softplus); }
Tensor Center(const Tensor& x) { return Call("Center", {x}).Map(lathe::Center); }

Tensor Clamp(const Tensor& x, double low, double high) {
  Call call("Clamp", {x});
  call.Require(low <= high, "no number lies between ", low, " and ", high);
  return call.Map([=](lathe::Tensor x) { return lathe::Clamp(x, low, high); });
}

Tensor Slice(const Tensor& x, int64_t offset, int64_t size, int64_t groups) {
  Call call("Slice", {x});
  const int64_t group = call.Groups(0, groups);
  call.Require(offset >= 0 && size >= 1 && size <= group - offset, "cannot take ", size,
               " columns from column ", offset, " on, out of ", group);
  return call.Add(call.ok() ? size * groups : 1, [=](GraphBuilder&, Operands x) {
    return lathe::Slice(x[0], offset, size, groups);
  });
}

Tensor Concat(const Tensor& a, const Tensor& b, int64_t groups) {
  Call call("Concat", {a, b});
  for (const size_t i : {0, 1}) call.Groups(i, groups);
  return call.Add(a.width() + b.width(),
                  [=](GraphBuilder&, Operands x) { return lathe::Concat(x[0], x[1], groups); });
}

Tensor Normalize(const Tensor& x, double epsilon, int64_t groups) {
  Call call("Normalize", {x});
  return Normalized(call, epsilon, groups);
}

Tensor RmsNorm(const Tensor& x, const Module& module, double epsilon, int64_t groups) {
  Call call("RmsNorm", {x}, &module);
  call.Weight(module, 1, call.Groups(0, groups));
  const Tensor unit = Normalized(call, epsilon, groups, GraphState::Name(module));
  return unit * Vector(module);
}

Tensor LayerNorm(const Tensor& x, const Module& module, double epsilon) {
  Call call("LayerNorm", {x}, &module);
  const bool biased = module["bias"].exists();
  call.Weight(module, 1, x.width());
  if (biased) call.Weight(module["bias"], 1, x.width());
  const Tensor y = RmsNorm(Center(x), module, epsilon);
  return biased ? y + Vector(module["bias"]) : y;
}

Tensor Rope(const Tensor& x, const RopeOptions& options) {
  Call call("Rope", {x});
  call.RequireRows();
  call.Heads(0, options.head_size);
  const int64_t size = options.size == 0 ? options.head_size : options.size;
  call.Require(size >= 2 && size <= options.head_size && size % 2 == 0, "cannot turn ", size,
               " dimensions of a head of ", options.head_size, " in pairs");
  call.Require(options.theta >= kLeastRopeTheta && options.theta <= kGreatestRopeFactor,
               "theta is ", options.theta, ", but must be from ", kLeastRopeTheta, " to ",
               kGreatestRopeFactor);
  call.Require(options.frequencies.empty() || std::ssize(options.frequencies) == size / 2,
               "there are ", options.frequencies.size(), " frequencies for ", size / 2, " pairs");
  for (const float frequency : options.frequencies) call.Finite("a frequency", frequency);
  RopeConfig rope = {options.frequencies, call.Finite("magnitude", options.magnitude),
                     options.adjacent_pairs};
  if (call.ok() && rope.frequencies.empty()) {
    rope.frequencies = ComputeRope({.size = size, .theta = options.theta}).frequencies;
  }
  // The builder computes the angles once for each address.
  auto& ropes = call.graph().ropes;
  auto known = std::ranges::find_if(ropes, [&](const auto& other) { return *other == rope; });
  if (known == ropes.end()) known = ropes.insert(known, std::make_shared<RopeConfig>(rope));
  return call.Map([shared = *known, head_size = options.head_size](lathe::Tensor x) {
    return lathe::Rope(x, x.builder->Rotary(*shared), head_size);
  });
}

Tensor Attend(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  Call call("Attend", {q, k, v});
  call.RequireRows();
  const AttentionConfig config = {
      call.Heads(0, options.head_size), call.Heads(1, options.head_size), options.head_size,
      options.window,
      call.Finite("scale", options.scale.value_or(1 / std::sqrt(options.head_size)))};
  call.Require(k.width() == v.width(), "the keys have a width of ", k.width(), " and the values ",
               v.width(), ", but they must be equal");
  call.Require(config.heads % config.kv_heads == 0, config.heads,
               " query heads cannot be shared equally among ", config.kv_heads, " heads of keys");
  call.Require(config.window >= 0 && config.window <= INT32_MAX, "window is ", config.window,
               ", but must be from 0 to ", INT32_MAX);
  const std::string sinks = call.OptionalVector(options.sinks, config.heads);
  const std::string cache = NewCache(call.graph());
  call.result().routing = 0;
  return call.Add(q.width(), [=](GraphBuilder& b, Operands x) {
    const mlir::Value sink_logits = VectorIfNamed(b, sinks, config.heads);
    return lathe::Attend(x[0], Remember(x[1], x[2], b.root()[cache], config), config, sink_logits);
  });
}

Routing Route(const Tensor& x, const Module& router, const RouteOptions& options) {
  Call call("Route", {x}, &router);
  call.RequireRows();
  const ExpertsConfig config = {.count = call.Weight(router, 2, x.width())[0],
                                .used = options.used,
                                .sigmoid = options.sigmoid,
                                .normalize = options.normalize,
                                .scale = call.Finite("scale", options.scale)};
  call.Require(config.used >= 1 && config.used <= config.count && config.count >= 2 &&
                   config.count <= kMostExperts,
               "cannot choose ", config.used, " of ", config.count, " experts");
  const std::string bias = call.OptionalVector(options.bias, config.count);
  call.result().experts = config.count;
  Routing routing;
  GraphState::Choice(routing) =
      call.Add(config.used, [=, name = GraphState::Name(router)](GraphBuilder& b, Operands x) {
        const lathe::Tensor logits = ExactLinear(x[0], b.root()[name], config.count);
        return Choose(logits, VectorIfNamed(b, bias, config.count), config).ids;
      });
  return routing;
}

Tensor Linear(const Tensor& x, const Routing& routing, const Module& experts) {
  Call call("Linear", {x, GraphState::Choice(routing)}, &experts);
  call.RequireRows();
  const size_t choice = call.result().inputs[1];
  const int64_t used = call.input(1).width;
  const int64_t from = call.Groups(0, call.input(0).routing == choice ? used : 1);
  const std::vector<int64_t> shape = call.Weight(experts, 3, from);
  call.Require(shape[0] == call.input(1).experts, "the router has ", call.input(1).experts,
               " experts, but the weight has ", shape[0]);
  call.result().routing = choice;
  return call.Add(used * shape[1],
                  [=, name = GraphState::Name(experts)](GraphBuilder& b, Operands x) {
                    return LinearPerSlot(x[0], x[1], b.root()[name], shape[0], from, shape[1]);
                  });
}

Tensor Combine(const Tensor& slots, const Routing& routing) {
  Call call("Combine", {slots, GraphState::Choice(routing)});
  call.Require(call.input(0).routing == call.result().inputs[1],
               "its operand has no slots of this routing; pass it through Linear with the routing");
  call.result().routing = 0;
  return call.Add(call.Groups(0, call.input(1).width), [](GraphBuilder& b, Operands x) {
    auto route = x[1].value.getDefiningOp<graph::RouteOp>();
    return lathe::Combine(x[0], {&b, route.getShares()});
  });
}

}  // namespace lathe::jit
