// Graphs that are built through lathe/graph.h alone.
#include "lathe/graph.h"

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

#include "tests/api/stand_in.h"

namespace lathe::jit {
namespace {

using Row = std::vector<float>;
using testing::HasSubstr;

// Numbers near 1 pass through a few sums of up to 64 terms, each rounded by 2^-24, on both sides.
constexpr float kNoise = 0x1p-24F * 64 * 4;

Row Random(size_t count, float deviation = 1) {
  static std::mt19937 random;
  Row values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, deviation)(random);
  return values;
}

Row Part(const Row& rows, int row, int width) {
  return {rows.begin() + row * width, rows.begin() + (row + 1) * width};
}

Row Times(const Row& matrix, const Row& x) {
  Row y;
  for (auto row = matrix.begin(); row != matrix.end(); row += std::ssize(x)) {
    y.push_back(std::inner_product(x.begin(), x.end(), row, 0.0));
  }
  return y;
}

Row Outputs(Model& model, const Tokens& tokens) {
  Sequence sequence = model.NewSequence();
  return model.Step({{{&sequence, tokens, std::ssize(tokens)}}}).value()[0];
}

Row Outputs(const Tensor& output, const Tokens& tokens, const LoadOptions& options = {}) {
  Model model = Load(output, options).value();
  return Outputs(model, tokens);
}

auto IsNear(const Row& expected) {
  return testing::Pointwise(testing::FloatNear(kNoise), expected);
}

class GraphTest : public testing::Test {
 protected:
  GraphTest() { Folder(); }

  Module Weight(std::string_view name, const std::vector<int64_t>& shape) {
    const auto count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    Row& values = weights_[std::string(name)] = Random(count, 1 / std::sqrt(shape.back()));
    return graph_[name].Bind(values, shape);
  }

  Graph graph_;
  std::map<std::string, Row> weights_;
};

TEST_F(GraphTest, RowOpsNeedNoMatmul) {
  const Tensor x = Embed(Weight("table", {3, 8})) * 4;
  Weight("norm.weight", {8});
  Weight("norm.bias", {8});
  Tensor y = LayerNorm(x, graph_["norm"], 0.5);
  const Tensor odd = Slice(x, 1, 1, 4);
  for (const auto op : {Silu, Gelu, Sigmoid, Tanh, Exp, Softplus}) y = Concat(y, op(odd * 0.25));
  y = Concat(y, Clamp(odd, 0, INFINITY) * Vector(Weight("pair", {2})) + 1);

  Row row = Part(weights_["table"], 2, 8);
  for (float& value : row) value *= 4;
  const double mean = std::reduce(row.begin(), row.end(), 0.0) / 8;
  const double spread = std::sqrt(Times(row, row)[0] / 8 - mean * mean + 0.5);
  Row expected(36);
  for (int i = 0; i < 8; ++i) {
    expected[i] = (row[i] - mean) / spread * weights_["norm.weight"][i] + weights_["norm.bias"][i];
  }
  for (int i = 0; i < 4; ++i) {
    const double v = row[2 * i + 1] / 4;
    const double gelu = v / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v)));
    const double results[] = {v / (1 + std::exp(-v)),
                              gelu,
                              1 / (1 + std::exp(-v)),
                              std::tanh(v),
                              std::exp(v),
                              std::log1p(std::exp(v)),
                              std::max(4 * v, 0.0) * weights_["pair"][i % 2] + 1};
    for (int op = 0; op < 7; ++op) expected[8 + 4 * op + i] = results[op];
  }
  Model model = Load(y).value();
  EXPECT_THAT(Outputs(model, {2}), IsNear(expected));
  // The output is wider than the table is long, and it is the table that bounds the tokens.
  EXPECT_THAT(model.Generate(Tokens{3}).status().ToString(), HasSubstr("ids run from 0 to 2"));
}

TEST_F(GraphTest, TakesBlocksOfAnyFormatAndOutlivesThem) {
  Row matrix;
  std::optional<Model> model;
  Row table(40 * 32);  // Whole numbers up to 127, which rounding to int8 keeps.
  for (size_t i = 0; i < table.size(); ++i) table[i] = i % 32 == 0 ? 127 : i * 7 % 23;
  {
    std::vector<uint8_t> blocks;
    for (int i = 0; i < 5 * 32; ++i) {
      if (i % 32 == 0) blocks.insert(blocks.end(), {0x00, 0x38});  // A scale of 0.5.
      blocks.push_back(i % 13 - 6);
      matrix.push_back((i % 13 - 6) * 0.5F);
    }
    const Graph graph;
    const Module w = graph["w"].Bind(std::as_bytes(std::span(blocks)), {5, 32}, "Q8_0");
    model = Load(Linear(Embed(graph["table"].Bind(table, {40, 32})), w)).value();
  }
  EXPECT_EQ(model->info().vocabulary, 5);
  EXPECT_EQ(Outputs(*model, {39}), Times(matrix, Part(table, 39, 32)));
}

TEST_F(GraphTest, AttendsWithinAWindowBesideSinks) {
  const Tensor x = Embed(Weight("table", {5, 16})) + EmbedPositions(Weight("positions", {4, 16}));
  const Tensor kv = Slice(x, 8, 8);
  const Tensor y =
      Attend(x, kv, kv, {.head_size = 8, .window = 2, .scale = 2, .sinks = Weight("sinks", {2})});
  const Tokens tokens = {4, 0, 3, 1};
  const auto head = [&](int position, int index) {
    Row row = Part(weights_["table"], 2 * tokens[position] + index, 8);
    for (int i = 0; i < 8; ++i) row[i] += weights_["positions"][16 * position + 8 * index + i];
    return row;
  };
  Row expected;
  for (const int h : {0, 1}) {
    const auto share = [&](int position) {
      return std::exp(2 * Times(head(position, 1), head(3, h))[0]);
    };
    const double total = share(2) + share(3) + std::exp(weights_["sinks"][h]);
    for (int i = 0; i < 8; ++i) {
      expected.push_back((share(2) * head(2, 1)[i] + share(3) * head(3, 1)[i]) / total);
    }
  }
  Model model = Load(y, {.compile = {.kv = "f32"}}).value();
  EXPECT_THAT(Part(Outputs(model, tokens), 3, 16), IsNear(expected));
  EXPECT_EQ(model.info().context, 4);
}

TEST_F(GraphTest, TurnsPartOfEachHead) {
  const Tensor y = Rope(
      Embed(Weight("table", {1, 8})),
      {.head_size = 4, .size = 2, .adjacent_pairs = true, .frequencies = {0.5}, .magnitude = 2});
  Row expected = weights_["table"];
  for (const int i : {0, 4}) {
    const double a = expected[i];
    const double b = expected[i + 1];
    expected[i] = 2 * (a * std::cos(1) - b * std::sin(1));
    expected[i + 1] = 2 * (a * std::sin(1) + b * std::cos(1));
  }
  EXPECT_THAT(Part(Outputs(y, {0, 0, 0}), 2, 8), IsNear(expected));
}

TEST_F(GraphTest, MixesExpertsThatAreStackedOrApart) {
  const Tensor x = Embed(Weight("table", {2, 16})) * 4;
  const Routing routing = Route(x, Weight("router", {3, 16}), {.used = 2});
  const Tensor both = Linear(x, routing, Weight("gate_up", {3, 32, 16}));
  for (int i = 0; i < 3; ++i) Weight("experts." + std::to_string(i) + ".down.weight", {8, 16});
  const Tensor hidden = Tanh(Slice(both, 0, 16, 2)) * Slice(both, 16, 16, 2);
  const Tensor y = Combine(Linear(hidden, routing, Stack(graph_["experts"], "down")), routing);

  Row input = Part(weights_["table"], 1, 16);
  for (float& value : input) value *= 4;
  Row shares = Times(weights_["router"], input);
  for (float& share : shares) share = std::exp(share);
  *std::ranges::min_element(shares) = 0;
  Row expected(8);
  for (int e = 0; e < 3; ++e) {
    Row gated = Times(Part(weights_["gate_up"], e, 32 * 16), input);
    for (int i = 0; i < 16; ++i) gated[i] = std::tanh(gated[i]) * gated[16 + i];
    const Row out =
        Times(weights_["experts." + std::to_string(e) + ".down.weight"], Part(gated, 0, 16));
    for (int i = 0; i < 8; ++i)
      expected[i] += out[i] * shares[e] / (shares[0] + shares[1] + shares[2]);
  }
  EXPECT_THAT(Outputs(y, {1}), IsNear(expected));
}

// The logits, and the last hidden state.
std::pair<Tensor, Tensor> Mistral(const Graph& graph) {
  Tensor x = Embed(graph["model.embed_tokens"]);
  for (const Module& w : Layers(graph["model.layers"])) {
    Tensor u = RmsNorm(x, w["input_layernorm"], 1e-6);
    const Tensor q = Rope(Linear(u, w["self_attn.q_proj"]), {.head_size = 32});
    const Tensor k = Rope(Linear(u, w["self_attn.k_proj"]), {.head_size = 32});
    const Tensor heads = Attend(q, k, Linear(u, w["self_attn.v_proj"]),
                                {.head_size = 32, .window = graph.Integer("sliding_window")});
    x = x + Linear(heads, w["self_attn.o_proj"]);
    u = RmsNorm(x, w["post_attention_layernorm"], 1e-6);
    const Tensor gate = Silu(Linear(u, w["mlp.gate_proj"]));
    x = x + Linear(gate * Linear(u, w["mlp.up_proj"]), w["mlp.down_proj"]);
  }
  return {Linear(RmsNorm(x, graph["model.norm"], 1e-6), graph["lm_head"]), x};
}

TEST_F(GraphTest, GivesTheBitsOfTheBuiltInFamily) {
  const auto [logits, hidden] = Mistral(Graph::Open(Folder("ring")).value());
  const Tokens tokens = RandomTokens(70);
  Model built_in = LoadTiny({}, "ring");
  Model model = Load(logits).value();
  EXPECT_EQ(model.info().context, kContext);
  EXPECT_TRUE(BitsOf(Outputs(model, tokens)) == BitsOf(Outputs(built_in, tokens)));
  EXPECT_THAT(PrintIr(hidden, "import").value(), testing::Not(HasSubstr("lm_head")));
}

TEST_F(GraphTest, UsesTheCacheArtifactsAndDevicesAsLoadDoes) {
  const Tensor y = Linear(Embed(Weight("table", {7, 32})), Weight("w", {48, 32}));
  std::string notices;
  const auto note = [&](std::string_view line) { notices += line; };
  const Row expected = Outputs(y, {6, 1}, {.on_notice = note});
  Outputs(y, {6}, {.on_notice = note});
  EXPECT_EQ(notices, "compiling");
  EXPECT_THAT(Load(y, {.compile = {.precisions = {"bf16"}}}).status().ToString(),
              HasSubstr("only Compile stores `precisions`"));

  const std::string artifact = Folder() + ".lathe";
  ASSERT_EQ(Compile(y, artifact, {.compile = {.more_targets = {"cuda:sm_80"}}}), absl::OkStatus());
  Model compiled = Model::Open(artifact).value();
  EXPECT_EQ(Outputs(compiled, {6, 1}), expected);

  const StandIn gpu("cuda");
  EXPECT_THAT(Outputs(y, {6, 1}, {.compile = {.prefill_mode = "device-f32"}, .strict = true}),
              IsNear(expected));
  ASSERT_EQ(Load(y).value().info().device, "cuda:0");  // The checks' launches are now cached.
  setenv("STAND_IN_CUDA_FAULT", "fail:cuGraphLaunch:1:719", 1);
  Model model = Load(y).value();
  EXPECT_EQ(model.info().device, "cuda:0");
  graph_["w"].Drop();  // The model has its own copy of the graph.
  EXPECT_EQ(Outputs(model, {6, 1}), expected);
  EXPECT_EQ(model.info().device, "cpu");
}

TEST_F(GraphTest, LeavesHeadsThatNoGpuTakesToTheCpu) {
  const Tensor x = Embed(Weight("table", {2, 8}));
  const StandIn gpu("cuda");
  // A lone token attends only to itself.
  EXPECT_THAT(Outputs(Attend(x, x, x, {.head_size = 2}), {1}, {.compile = {.kv = "f32"}}),
              IsNear(Part(weights_["table"], 1, 8)));
}

TEST_F(GraphTest, OpensAGgufOfAnyArchitecture) {
  std::string file = "GGUF";
  const auto put = [&](auto... numbers) {
    (file.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  };
  const auto text = [&](std::string_view words) {
    put(uint64_t{words.size()});
    file += words;
  };
  put(3, uint64_t{2}, uint64_t{3});  // The version, and how many tensors and keys follow.
  text("general.architecture");
  put(8);
  text("novel");
  text("novel.context_length");
  put(4, 9);
  text("novel.factors");
  put(9, 6, uint64_t{2}, 0.5F, 3.0F);
  for (const uint64_t i : {0, 1}) {
    text(i == 0 ? "token_embd.weight" : "v.patch.weight");
    put(2, uint64_t{4}, uint64_t{2}, 0, 32 * i);
  }
  file.resize((file.size() + 31) / 32 * 32);
  for (int i = 0; i < 16; ++i) put(static_cast<float>(i));
  std::ofstream(Folder() + ".gguf") << file;

  const Graph graph = Graph::Open(Folder() + ".gguf").value();
  EXPECT_EQ(graph.String("general.architecture"), "novel");
  EXPECT_EQ(graph["token_embd"].shape(), (std::vector<int64_t>{2, 4}));
  graph["v"].Drop();
  Model model = Load(Embed(graph["token_embd"]) * graph.Reals("novel.factors")[1]).value();
  EXPECT_EQ(Outputs(model, {1}), (Row{12, 15, 18, 21}));
  EXPECT_EQ(model.info().context, 9);
  EXPECT_THAT(Graph::Open(Folder() + "/config.json").status().ToString(),
              HasSubstr("neither GGUF"));
}

TEST_F(GraphTest, NamesEachMisuse) {
  Tensor x;  // 16 wide.
  const auto route = [&](int64_t used = 2) {
    return Route(x, Weight("r", {4, 16}), {.used = used});
  };
  const auto after = [&](auto&&) { return x; };
  const auto foreign = [] { return Graph()["t"].Bind(Row(16), {1, 16}); };
  const std::pair<const char*, std::function<Tensor()>> misuses[] = {
      {"the output is an empty tensor", [&] { return Tensor(); }},
      {"a + b: an operand is an empty tensor", [&] { return x + Tensor(); }},
      {"Silu: an operand is an empty tensor", [&] { return x * Silu(Tensor()); }},
      {"Combine: an operand is an empty tensor", [&] { return Combine(x, Routing()); }},
      {"a * b: its operands belong to two graphs", [&] { return x * Embed(foreign()); }},
      {"Linear: its operands belong to two graphs", [&] { return Linear(x, foreign()); }},
      {"no weight 'tabel.weight'; Bind it first, or see whether you meant one like 'table'",
       [&] { return Linear(x, graph_["tabel"]); }},
      {"no weight under 'blk.0'", [&] { return after(Layers(graph_["blk"])); }},
      {"no op takes the weight spare", [&] { return after(Weight("spare", {2})); }},
      {"'w' has a width of 8, where 16", [&] { return Linear(x, Weight("w", {16, 8})); }},
      {"'w' has the shape [16], but must be [out, in]",
       [&] { return Linear(x, Weight("w", {16})); }},
      {"w.bias has the shape [3]",
       [&] {
         Weight("w.bias", {3});
         Weight("w.weight", {4, 16});
         return Linear(x, graph_["w"]);
       }},
      {"RmsNorm: the weight 'w' has a width of 8", [&] { return RmsNorm(x, Weight("w", {8}), 1); }},
      {"the widths 16 and 8 do not match", [&] { return x + Slice(x, 0, 8); }},
      {"output is the same for every token", [&] { return Vector(Weight("w", {4})); }},
      {"Rope: an operand is the same", [&] { return Rope(Vector(Weight("w", {4})), {4}); }},
      {"cannot take 8 columns from column 9", [&] { return Slice(x, 9, 8); }},
      {"does not divide into 0 groups", [&] { return Concat(x, x, 0); }},
      {"epsilon is nan", [&] { return Normalize(x, NAN); }},
      {"the factor is 1e+99", [&] { return x * 1e99; }},
      {"no number lies between 1 and 0", [&] { return Clamp(x, 1, 0); }},
      {"head_size is 0", [&] { return Rope(x, {}); }},
      {"cannot turn 3 dimensions", [&] { return Rope(x, {.head_size = 8, .size = 3}); }},
      {"1 frequencies for 4 pairs", [&] { return Rope(x, {.head_size = 8, .frequencies = {1}}); }},
      {"16 is not whole heads of 5", [&] { return Attend(x, x, x, {5}); }},
      {"and the values 8", [&] { return Attend(x, x, Slice(x, 0, 8), {8}); }},
      {"cannot be shared equally", [&] { return Attend(Slice(x, 0, 8), x, x, {8}); }},
      {"window is -1", [&] { return Attend(x, x, x, {.head_size = 8, .window = -1}); }},
      {"cannot choose 5 of 4 experts", [&] { return after(route(5)); }},
      {"4 experts, but the weight has 3",
       [&] { return Linear(x, route(), Weight("e", {3, 2, 16})); }},
      {"has no slots of this routing", [&] { return Combine(x, route()); }},
      {"e.1.w has the shape [2, 8]",
       [&] {
         Weight("e.0.w", {2, 16});
         Weight("e.1.w", {2, 8});
         return after(Stack(graph_["e"], "w"));
       }},
      {"'table' is in use already", [&] { return after(Weight("table", {4, 16})); }},
      {"needs 32 bytes", [&] { return after(graph_["w"].Bind(Row(7), {8})); }},
      {"has the shape [0]", [&] { return after(graph_["w"].Bind(Row(), {0})); }},
      {"unknown format 'q9'", [&] { return after(graph_["w"].Bind({}, {8}, "q9")); }},
      {"needs a multiple of 32", [&] { return after(graph_["w"].Bind({}, {8}, "q4_0")); }},
      {"'layers' is missing", [&] { return Slice(x, 0, 16 / graph_.Integer("layers")); }},
      {"the context is 0",
       [&] {
         graph_.SetMaxContext(0);
         return x;
       }},
  };
  for (const auto& [cause, misuse] : misuses) {
    graph_ = Graph();
    x = Embed(Weight("table", {4, 16}));
    const absl::Status status = Load(misuse()).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << cause;
    EXPECT_THAT(std::string(status.message()), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace lathe::jit
