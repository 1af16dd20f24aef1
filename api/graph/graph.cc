// A jit::Graph's weights and settings, and its way to the compiler.
#include "lathe/graph.h"

#include <algorithm>
#include <cfloat>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "api/compiler/checkpoint_source.h"
#include "api/compiler/compiler.h"
#include "api/graph/graph_state.h"
#include "frontends/arrange.h"
#include "frontends/hub/hub.h"
#include "frontends/model_file.h"
#include "frontends/models/import.h"
#include "frontends/tensors.h"
#include "support/arithmetic.h"

namespace lathe::jit {
namespace {

std::string Spell(const std::vector<int64_t>& shape) {
  return Cat("[", absl::StrJoin(shape, ", "), "]");
}

bool IsPossible(const std::vector<int64_t>& shape) {
  return !shape.empty() && shape.size() <= 3 && (shape.size() < 3 || shape[0] <= kMostExperts) &&
         std::ranges::all_of(shape, [](int64_t side) { return side >= 1 && side <= kWidest; });
}

// Calls a getter of Settings on the object that a dotted key leads to.
template <typename T, typename... Parameters, typename... Arguments>
T Setting(GraphState& graph, T (Settings::*get)(std::string_view, Parameters...) const,
          std::string_view key, const Arguments&... arguments) {
  Settings object = graph.settings;
  for (size_t dot = 0; !object.Contains(key) && (dot = key.find('.')) != key.npos &&
                       object.IsObject(key.substr(0, dot));
       key.remove_prefix(dot + 1)) {
    object = object.Object(key.substr(0, dot));
  }
  T value = (object.*get)(key, arguments...);
  graph.status.Update(object.status());
  return value;
}

// Ops that the output does not need are made too, so that their weights count as used.
lathe::Tensor Replay(const std::vector<Node>& nodes, size_t output, GraphBuilder& builder) {
  std::vector<lathe::Tensor> values(1);
  for (const Node& node : llvm::drop_begin(nodes)) {
    const auto operands = llvm::map_to_vector(node.inputs, [&](size_t i) { return values[i]; });
    values.push_back(node.build(builder, operands));
  }
  mlir::Operation* result = values[output].value.getDefiningOp();
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(*result->getBlock()))) {
    if (&op != result && op.use_empty()) op.erase();
  }
  return values[output];
}

// A copy of the graph as it is now, to compile whenever a device needs it.
absl::StatusOr<std::shared_ptr<ModelSource>> Freeze(const Tensor& output,
                                                    const LoadOptions& options) {
  const std::shared_ptr<GraphState>& graph = GraphState::Of(output);
  if (!graph) return Invalid("the output is an empty tensor; assign it the result of an op");
  RETURN_IF_ERROR(graph->status);
  const size_t last = GraphState::Index(output);
  if (!graph->nodes[last].varies) {
    return Invalid("the output is the same for every token; start from Embed or EmbedPositions");
  }
  Checkpoint checkpoint = graph->checkpoint;
  for (const auto& [name, itself] : graph->taken) {
    if (!itself) checkpoint.tensors.erase(name);
  }
  checkpoint.config.vocabulary = output.width();
  checkpoint.config.max_context = std::min(checkpoint.config.max_context, graph->positions);
  checkpoint.equations =
      std::make_shared<Equations>(Equations{std::bind_front(Replay, graph->nodes, last)});
  return SourceOf(std::move(checkpoint), options);
}

}  // namespace

GraphState::GraphState()
    : RawCheckpoint{{.path = "the graph", .config = {.max_context = kUnstatedContext}},
                    *Settings::Parse("{}", "the graph")} {}

std::string GraphState::WeightOf(const std::string& module) const {
  return checkpoint.tensors.contains(module) ? module : module + ".weight";
}

const StoredTensor* GraphState::Take(std::string_view op, const std::string& module, size_t rank) {
  const std::string name = WeightOf(module);
  const auto& tensors = checkpoint.tensors;
  const auto found = tensors.lower_bound(name);
  if (found == tensors.end() || found->first != name) {
    const std::string hint =
        tensors.empty() ? "Bind it first"
                        : Cat("Bind it first, or see whether you meant one like ",
                              Quote((found == tensors.end() ? std::prev(found) : found)->first));
    Require(false, op, ": there is no weight ", Quote(name), "; ", hint);
    return nullptr;
  }
  const std::vector<int64_t>& shape = found->second.shape;
  constexpr const char* kShapes[] = {"", "[width]", "[out, in]", "[experts, out, in]"};
  if (!Require(shape.size() == rank && IsPossible(shape), op, ": the weight ", Quote(name),
               " has the shape ", Spell(shape), ", but must be ", kShapes[rank])) {
    return nullptr;
  }
  taken.try_emplace(last_taken = name, false);
  return &found->second;
}

int64_t Tensor::width() const { return graph_ ? graph_->nodes[node_].width : 0; }

Module::Module(std::shared_ptr<GraphState> graph, std::string name)
    : graph_(std::move(graph)), name_(std::move(name)) {}

Module Module::operator[](std::string_view child) const {
  return {graph_, name_.empty() ? std::string(child) : Cat(name_, ".", child)};
}

Module Module::operator[](int64_t child) const { return (*this)[std::to_string(child)]; }

bool Module::exists() const {
  const auto& tensors = graph_->checkpoint.tensors;
  const auto under = tensors.lower_bound(name_ + ".");
  return tensors.contains(name_) ||
         (under != tensors.end() && under->first.starts_with(name_ + "."));
}

std::vector<int64_t> Module::shape() const {
  const auto found = graph_->checkpoint.tensors.find(graph_->WeightOf(name_));
  return found == graph_->checkpoint.tensors.end() ? std::vector<int64_t>() : found->second.shape;
}

Module Module::Bind(std::span<const float> values, std::vector<int64_t> shape) const {
  return Bind(std::as_bytes(values), std::move(shape), "f32");
}

Module Module::Bind(std::span<const std::byte> blocks, std::vector<int64_t> shape,
                    std::string_view format) const {
  const auto require = [&](bool holds, const auto&... otherwise) {
    return graph_->Require(holds, "Bind: the weight ", Quote(name_), " ", otherwise...);
  };
  const Format* found = FindFormat(absl::AsciiStrToLower(std::string(format)));
  require(!name_.empty(), "needs a name");
  require(!graph_->taken.contains(name_), "is in use already; bind it before any op takes it");
  require(found != nullptr, "has the unknown format ", Quote(format), "; use one of ",
          absl::StrJoin(AllFormats(), ", ", [](auto* out, auto* one) { *out += one->name; }));
  if (!require(IsPossible(shape), "has the shape ", Spell(shape),
               ", but needs one to three sides from 1 to ", kWidest)) {
    return *this;
  }
  require(shape.back() % found->block_values == 0, "has rows of ", shape.back(), ", but ",
          found->name, " needs a multiple of ", found->block_values);
  int64_t bytes = found->Bytes(shape.back());
  for (const int64_t side : llvm::drop_end(shape)) bytes = CappedProduct(bytes, side);
  if (require(bytes == std::ssize(blocks), "needs ", bytes, " bytes for ", Spell(shape), " in ",
              found->name, ", but was given ", blocks.size())) {
    graph_->checkpoint.tensors[name_] = {name_, std::move(shape), found,
                                         InMemory(std::vector(blocks.begin(), blocks.end()))};
  }
  return *this;
}

void Module::Drop() const {
  std::erase_if(graph_->checkpoint.tensors, [&](const auto& tensor) {
    return tensor.first == name_ || tensor.first.starts_with(name_ + ".");
  });
}

std::vector<Module> Layers(const Module& list) {
  std::vector<Module> layers;
  while (list[std::ssize(layers)].exists()) layers.push_back(list[std::ssize(layers)]);
  GraphState::Of(list)->Require(!layers.empty(), "there is no weight under ",
                                Quote(GraphState::Name(list[0])), "; name a list of modules");
  return layers;
}

Module Stack(const Module& list, std::string_view child) {
  GraphState& graph = *GraphState::Of(list);
  std::vector<StoredTensor> matrices;
  for (const Module& expert : Layers(list)) {
    const StoredTensor* matrix = graph.Take("Stack", GraphState::Name(expert[child]), 2);
    if (matrix != nullptr) matrices.push_back(*matrix);
  }
  if (!graph.status.ok()) return list[child];
  const absl::StatusOr<StoredTensor> stack = Stacked(matrices);
  graph.status = WithContext(stack.status(), "Stack");
  if (stack.ok()) graph.checkpoint.tensors[GraphState::Name(list[child]["weight"])] = *stack;
  return list[child];
}

Graph::Graph() : state_(std::make_shared<GraphState>()) {}

absl::StatusOr<Graph> Graph::Open(std::string_view model, const LoadOptions& options) {
  ASSIGN_OR_RETURN(const std::filesystem::path path,
                   ResolveModel(model, {.progress = options.on_download, .raw = true}));
  ASSIGN_OR_RETURN(RawCheckpoint files, OpenRawCheckpoint(path));
  Graph graph;
  graph.state_ = std::make_shared<GraphState>(std::move(files));
  return graph;
}

Module Graph::operator[](std::string_view name) const {
  return GraphState::MakeModule(state_, std::string(name));
}

bool Graph::Has(std::string_view key) const { return Setting(*state_, &Settings::Has, key); }

int64_t Graph::Integer(std::string_view key, std::optional<int64_t> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  const int64_t value = Setting(*state_, &Settings::Integer, key, INT32_MIN, INT32_MAX, fallback);
  return state_->settings.status().ok() ? value : 1;
}

double Graph::Real(std::string_view key, std::optional<double> fallback) const {
  const double value = Setting(*state_, &Settings::Real, key, -FLT_MAX, FLT_MAX, fallback);
  return state_->settings.status().ok() ? value : 1;
}

bool Graph::Flag(std::string_view key, bool fallback) const {
  return Setting(*state_, &Settings::Bool, key, fallback);
}

std::string Graph::String(std::string_view key, std::optional<std::string_view> fallback) const {
  return Setting(*state_, &Settings::String, key, fallback);
}

std::vector<double> Graph::Reals(std::string_view key) const {
  return Setting(*state_, &Settings::Reals, key);
}

std::vector<std::string> Graph::Strings(std::string_view key) const {
  return Setting(*state_, &Settings::Strings, key);
}

void Graph::SetMaxContext(int64_t tokens) {
  state_->Require(tokens >= 1 && tokens <= INT32_MAX, "SetMaxContext: the context is ", tokens,
                  ", but must be from 1 to ", INT32_MAX);
  state_->checkpoint.config.max_context = tokens;
}

absl::Status Graph::status() const { return state_->status; }

absl::StatusOr<Model> Load(const Tensor& output, const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, Freeze(output, options));
  return LoadSource(source);
}

absl::Status Compile(const Tensor& output, const std::filesystem::path& artifact,
                     const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, Freeze(output, options));
  return CompileSource(source, artifact);
}

absl::StatusOr<std::string> PrintIr(const Tensor& output, std::string_view stage,
                                    const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, Freeze(output, options));
  return PrintSource(source, stage);
}

}  // namespace lathe::jit
