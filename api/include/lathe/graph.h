// Public API: a graph of your own, or a model family that lathe lacks. It is in the compiler's
// library, and as stable as lathe/model.h.
//
//   jit::Graph graph = jit::Graph::Open("path/to/model").value();
//   jit::Tensor x = Embed(graph["model.embed_tokens"]);
//   for (const jit::Module& w : Layers(graph["model.layers"])) x = x + Linear(Gelu(x), w["mlp"]);
//   absl::StatusOr<Model> model = Load(Linear(x, graph["lm_head"]));
//
// Equations need no checks: a graph keeps its first error, for Load to return. Graphs, modules and
// tensors are handles that keep the graph alive. A graph is for one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/compiler.h"

namespace lathe::jit {

struct GraphState;

// One row of f32 for each token of a step.
class Tensor {
 public:
  // 0 if nothing was assigned to it, and 1 if it was made after an error.
  int64_t width() const;

 private:
  friend struct GraphState;
  std::shared_ptr<GraphState> graph_;
  size_t node_ = 0;
};

// A weight's name, or the common start of several, such as "model.layers.0.mlp". Where an op needs
// "the module's weight", that is NAME.weight, or else NAME itself.
class Module {
 public:
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;

  // These add a dot and the child's name.
  Module operator[](std::string_view child) const;
  Module operator[](int64_t child) const;

  // Whether any weight has this name, or lies under it.
  bool exists() const;
  // Of the module's weight, or empty. A matrix is [out, in].
  std::vector<int64_t> shape() const;

  // Copies a weight to this very name. It replaces one that no op has taken yet.
  Module Bind(std::span<const float> values, std::vector<int64_t> shape) const;
  // The same from rows of a format's blocks, as GGUF stores them: "bf16", "q4_k", ...
  Module Bind(std::span<const std::byte> blocks, std::vector<int64_t> shape,
              std::string_view format) const;
  // Removes the weights of this name and under it. One that is left unused is an error.
  void Drop() const;

 private:
  friend struct GraphState;
  Module(std::shared_ptr<GraphState> graph, std::string name);
  std::shared_ptr<GraphState> graph_;
  std::string name_;
};

// Weights, settings and a tokenizer, and the ops that have been applied to them.
class Graph {
 public:
  // With none of these.
  Graph();
  // Takes what lathe::Load does, but for artifacts, whatever the architecture. Weights keep the
  // names that they have in the files, and are not read yet. Of `options` it uses `on_download`.
  static absl::StatusOr<Graph> Open(std::string_view model, const LoadOptions& options = {});
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  Module operator[](std::string_view name) const;

  // Settings, by a path in config.json ("rope_parameters.rope_theta") or a whole GGUF key. Null is
  // absent. One of the wrong type, or absent with no fallback, is an error; a number is then 1.
  bool Has(std::string_view key) const;
  int64_t Integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  double Real(std::string_view key, std::optional<double> fallback = {}) const;
  bool Flag(std::string_view key, bool fallback) const;
  std::string String(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  // Empty if absent. A scalar gives one element, as does a GGUF's list of equal values.
  std::vector<double> Reals(std::string_view key) const;
  std::vector<std::string> Strings(std::string_view key) const;

  // The most tokens in a sequence. It starts as the files say, or else as 4096.
  void SetMaxContext(int64_t tokens);

  // The first error so far.
  absl::Status status() const;

 private:
  std::shared_ptr<GraphState> state_;
};

// list[0], list[1] and so on, for as long as they exist. There must be one.
std::vector<Module> Layers(const Module& list);

// The row of the table's weight for each token, or for each token's position.
Tensor Embed(const Module& table);
Tensor EmbedPositions(const Module& table);
// The module's weight, which is one row, for every token.
Tensor Vector(const Module& module);

// x times the transpose of the module's weight, plus its "bias" if it has one.
Tensor Linear(const Tensor& x, const Module& module);

// The widths must be equal, but a width of 1 repeats along the row, and so does a narrower Vector.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& x, double amount);
Tensor operator*(const Tensor& x, double factor);

Tensor Silu(const Tensor& x);
Tensor Gelu(const Tensor& x);  // The form with tanh.
Tensor Sigmoid(const Tensor& x);
Tensor Tanh(const Tensor& x);
Tensor Exp(const Tensor& x);
Tensor Softplus(const Tensor& x);
Tensor Clamp(const Tensor& x, double low, double high);  // A bound may be infinite.

// These treat a row as `groups` equal runs of columns, such as heads, and work on each.
Tensor Slice(const Tensor& x, int64_t offset, int64_t size, int64_t groups = 1);
Tensor Concat(const Tensor& a, const Tensor& b, int64_t groups = 1);
// x / sqrt(mean(x * x) + epsilon)
Tensor Normalize(const Tensor& x, double epsilon, int64_t groups = 1);
// The same times the module's weight, which the groups share.
Tensor RmsNorm(const Tensor& x, const Module& module, double epsilon, int64_t groups = 1);

// x - mean(x)
Tensor Center(const Tensor& x);
// RmsNorm of Center, plus the module's "bias" if it has one.
Tensor LayerNorm(const Tensor& x, const Module& module, double epsilon);

struct RopeOptions {
  int64_t head_size = 0;
  double theta = 10000;
  int64_t size = 0;             // How many of a head's first dimensions turn. 0 is all.
  bool adjacent_pairs = false;  // Pairs are (2i, 2i + 1), and not (i, i + size / 2).
  // In place of theta's: radians per position for each pair, as any kind of scaling gives them.
  std::vector<float> frequencies;
  double magnitude = 1;  // Multiplies the cosines and sines.
};

// Turns each head by its token's position.
Tensor Rope(const Tensor& x, const RopeOptions& options);

struct AttentionOptions {
  int64_t head_size = 0;
  int64_t window = 0;           // A token sees this many positions, its own included. 0 is all.
  std::optional<double> scale;  // Multiplies the scores. Unset: 1 / sqrt(head_size).
  std::optional<Module> sinks;  // Its weight has one more logit for each query head.
};

// Causal attention, with a KV cache of its own. Neighbouring query heads share a head of k and v.
Tensor Attend(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options);

// For each token, the experts that it takes and their shares of its output.
class Routing {
 private:
  friend struct GraphState;
  Tensor choice_;
};

struct RouteOptions {
  int64_t used = 0;            // Experts for each token.
  bool sigmoid = false;        // Scores are each logit's sigmoid, and not their softmax.
  bool normalize = true;       // Shares are the chosen scores divided by their sum,
  double scale = 1;            // and then multiplied by this.
  std::optional<Module> bias;  // Its weight is added to the scores, for choosing only.
};

// Chooses by Linear(x, router), which stays in f32 under any options.
Routing Route(const Tensor& x, const Module& router, const RouteOptions& options);
// The chosen experts' results side by side, as `used` groups: the slots. The weight is [experts,
// out, in], and any "bias" [experts, out]. If `x` comes from slots, each expert takes its own.
Tensor Linear(const Tensor& x, const Routing& routing, const Module& experts);
// The sum of each slot times its share.
Tensor Combine(const Tensor& slots, const Routing& routing);
// Joins the weights of list[0][child], list[1][child] and so on as that of list[child].
Module Stack(const Module& list, std::string_view child);

// As in lathe/compiler.h, for the graph up to `output`, whose rows are the model's logits. What is
// done to the graph later does not change the model.
absl::StatusOr<Model> Load(const Tensor& output, const LoadOptions& options = {});
absl::Status Compile(const Tensor& output, const std::filesystem::path& artifact,
                     const LoadOptions& options = {});
absl::StatusOr<std::string> PrintIr(const Tensor& output, std::string_view stage,
                                    const LoadOptions& options = {});

}  // namespace lathe::jit
