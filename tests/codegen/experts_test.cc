// One mixture of experts against its definition, in the cases that random models seldom reach: tied
// scores, matrices that end inside a panel, unused experts and one that nearly every token takes.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/program_io.h"
#include "tests/codegen/probe_model.h"

namespace lathe {
namespace {

using Vector = std::vector<double>;
constexpr int kWidth = ProbeModel::kWidth;
constexpr int kTokens = ProbeModel::kVocabulary;

// The indices of the largest keys, in order, with ties to the lower.
std::vector<int> Best(const Vector& keys, int64_t count) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-keys[i], i); });
  order.resize(count);
  return order;
}

Vector Normalized(Vector x) {
  const double rms = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / kWidth);
  for (double& value : x) value /= rms;
  return x;
}

class ExpertsTest : public testing::TestWithParam<ExpertsConfig> {
 protected:
  // The router copies the start of the embedding, which holds few distinct values.
  ExpertsTest() {
    std::vector<float>& embedding = Add("token_embd.weight", {kTokens, kWidth}, 1);
    std::vector<float>& router = Add("blk.0.ffn_gate_inp.weight", {c_.count, kWidth}, 0);
    for (int e = 0; e < c_.count; ++e) {
      router[e * kWidth + e] = 1;
      for (int t = 0; t < kTokens; ++t) {
        embedding[t * kWidth + e] = e == 1 ? 3 : e == 2 ? -3 : static_cast<float>(random_() % 3);
      }
    }
    if (c_.sigmoid) {
      for (float& bias : Add("blk.0.exp_probs_b.bias", {c_.count}, 0.1F))
        bias = std::max(bias, 0.0F);
    }
    Add("output.weight", {kTokens, kWidth}, 0.1F);
    Add("blk.0.ffn_gate_exps.weight", {c_.count, c_.ffn_size, kWidth}, 0.1F);
    Add("blk.0.ffn_up_exps.weight", {c_.count, c_.ffn_size, kWidth}, 0.1F);
    Add("blk.0.ffn_down_exps.weight", {c_.count, kWidth, c_.ffn_size}, 0.5F);
    Add("blk.0.ffn_up_exps.bias", {c_.count, c_.ffn_size}, 1);
    Add("blk.0.ffn_down_exps.scale", {c_.count}, 2);
  }

  std::vector<float>& Add(const std::string& name, const std::vector<int64_t>& shape, float size) {
    shapes_[name] = shape;
    std::vector<float>& values = tensors_[name];
    values.resize(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies()));
    for (float& value : values) value = size * (static_cast<float>(random_() % 2001) / 1000 - 1);
    return values;
  }

  ProbeModel Model() const {
    ProbeModel model(c_);
    for (const auto& [name, values] : tensors_) {
      model.Add(name, shapes_.at(name), ProbeModel::Floats(values));
    }
    return model;
  }

  Vector Product(const std::string& name, int64_t matrix, int64_t rows, const Vector& x) const {
    Vector y(rows);
    for (int64_t i = 0; i < rows; ++i) {
      const float* row = &tensors_.at(name + ".weight")[(matrix * rows + i) * x.size()];
      y[i] = std::inner_product(x.begin(), x.end(), row, 0.0);
    }
    return y;
  }

  std::map<int, double> Shares(Vector scores) const {
    scores.resize(c_.count);
    for (double& s : scores) s = c_.sigmoid ? 1 / (1 + std::exp(-s)) : std::exp(s);
    Vector keys = scores;
    for (int e = 0; c_.sigmoid && e < c_.count; ++e)
      keys[e] += tensors_.at("blk.0.exp_probs_b.bias")[e];
    const int64_t size = c_.count / c_.groups;
    Vector worth;
    for (auto first = keys.begin(); first != keys.end(); first += size) {
      const std::vector<int> two = Best({first, first + size}, 2);
      worth.push_back(first[two[0]] + first[two[1]]);
    }
    const std::vector<int> groups = Best(worth, c_.groups_used);
    for (int e = 0; e < c_.count; ++e) {
      if (std::ranges::count(groups, e / size) == 0) keys[e] = -1;
    }
    std::map<int, double> shares;
    double sum = 0;
    for (const int e : Best(keys, c_.used)) sum += shares[e] = scores[e];
    if (!c_.normalize) sum = c_.sigmoid ? 1 : std::reduce(scores.begin(), scores.end());
    for (auto& [e, share] : shares) share *= c_.scale / sum;
    return shares;
  }

  Vector Expected(int token) const {
    const float* embedding = &tensors_.at("token_embd.weight")[token * kWidth];
    Vector x(embedding, embedding + kWidth);
    const Vector u = Normalized(x);
    for (const auto& [e, share] : Shares(u)) {
      Vector inner = Product("blk.0.ffn_gate_exps", e, c_.ffn_size, u);
      const Vector up = Product("blk.0.ffn_up_exps", e, c_.ffn_size, u);
      const float* bias = &tensors_.at("blk.0.ffn_up_exps.bias")[e * c_.ffn_size];
      for (int i = 0; i < c_.ffn_size; ++i)
        inner[i] *= (up[i] + bias[i]) / (1 + std::exp(-inner[i]));
      const Vector y = Product("blk.0.ffn_down_exps", e, kWidth, inner);
      const double scale = tensors_.at("blk.0.ffn_down_exps.scale")[e];
      for (int i = 0; i < kWidth; ++i) x[i] += share * scale * y[i];
    }
    return Product("output", 0, kTokens, Normalized(x));
  }

  // Logits are about 1, and end a chain of three sums of up to kWidth terms.
  void ExpectRight(const std::vector<float>& logits) const {
    ASSERT_GE(logits.size(), kTokens * kTokens);
    for (int token = 0; token < kTokens; ++token) {
      const Vector expected = Expected(token);
      for (int i = 0; i < kTokens; ++i) {
        ASSERT_NEAR(logits[token * kTokens + i], expected[i], 3 * kWidth * 0x1p-24) << token;
      }
    }
  }

  const ExpertsConfig c_ = GetParam();
  std::mt19937 random_{3};
  std::map<std::string, std::vector<float>> tensors_;
  std::map<std::string, std::vector<int64_t>> shapes_;
};

TEST_P(ExpertsTest, ThePlainTwinIsRight) { ExpectRight(Model().Logits({.optimize = false}, 20)); }

// 7 rounds of the tokens give the favourite several blocks, and the stage several groups of rows.
TEST_P(ExpertsTest, AnyNumberOfRowsGivesTheSameRightBits) {
  for (const std::string quantize : {"", "q8_0"}) {
    const CompileOptions options = {.quantize = quantize};
    const std::vector<float> logits = Model().Logits(options, 7 * kTokens, 7);
    if (quantize.empty()) ExpectRight(logits);
    for (const int rows : {1, 2, 5, 40})
      EXPECT_EQ(Model().Logits(options, rows, 7), logits) << rows;
  }
}

TEST_P(ExpertsTest, AGpuIsRightInBothPhases) {
  const CompileOptions options = {.prefill_mode = "device-f32", .head = "logits"};
  for (const bool generated : {false, true}) {
    ExpectRight(Model().GpuLogits(options, "cuda:sm_80", generated));
  }
}

// With few slots, most of a row's experts are absent from each wave.
TEST_P(ExpertsTest, WavesGiveTheBitsOfPlainStacks) {
  for (CompileOptions options : {CompileOptions(), CompileOptions{.optimize = false}}) {
    const std::vector<float> streamed = Model().Stream(c_.used).Logits(options, 20);
    options.disabled_passes = {"stream-experts"};
    EXPECT_TRUE(Model().Compile(options).expert_layers.empty());
    EXPECT_EQ(streamed, Model().Logits(options, 20)) << options.optimize;
  }
}

TEST_P(ExpertsTest, OnAGpuWavesGiveTheBitsOfFullTables) {
  const CompileOptions options = {.prefill_mode = "device-f32", .head = "logits"};
  for (const bool generated : {false, true}) {
    EXPECT_EQ(Model().Stream(c_.used + 2).GpuLogits(options, "cuda:sm_80", generated),
              Model().GpuLogits(options, "cuda:sm_80", generated));
  }
}

TEST_P(ExpertsTest, AStoredProgramKeepsItsFetchesAndIsHeldToThem) {
  const Program program = ParseProgram(SerializeProgram(Model().Compile({}))).value();
  ASSERT_EQ(program.expert_layers.size(), 1);
  EXPECT_EQ(program.expert_layers[0].experts, c_.count);
  EXPECT_EQ(program.expert_layers[0].weights.size(), 3);
  ASSERT_EQ(program.decode.fetches.size(), 1);
  EXPECT_EQ(program.decode.fetches[0].end - program.decode.fetches[0].first, 2);

  const auto expect_refusal = [&](std::string_view words, const auto& damage) {
    Program damaged = program;
    damage(damaged, damaged.decode.fetches[0]);
    const absl::Status status = CheckProgram(damaged);
    EXPECT_NE(std::string(status.message()).find(words), std::string::npos) << status;
  };
  expect_refusal("outside its layer's loop", [](Program&, Fetch& fetch) { --fetch.end; });
  expect_refusal("a loop's end", [](Program&, Fetch& fetch) { fetch.end += 100; });
  expect_refusal("a loop's start", [](Program&, Fetch& fetch) { fetch.first = 0; });
  expect_refusal("the binding of some ids", [](Program&, Fetch& fetch) { fetch.ids.binding = 9; });
  expect_refusal("the ids in a row", [](Program& p, Fetch&) { ++p.expert_layers[0].used; });
  expect_refusal("does not divide", [](Program& p, Fetch&) { p.expert_layers[0].experts = 11; });
  expect_refusal("in 0 expert layers", [](Program& p, Fetch&) { p.expert_layers.clear(); });
  expect_refusal("a guess lies in a loop", [](Program& p, Fetch& fetch) {
    p.decode.launches[fetch.first].bindings[0] =
        p.decode.launches[fetch.ids.launch].bindings[fetch.ids.binding];
    p.decode.guesses = {{{.launch = fetch.first}}};
  });
}

TEST_P(ExpertsTest, CostsCountOnlyTheChosenExperts) {
  const int64_t attention = 4 * 16;
  const int64_t weights = kWidth * (attention + c_.count + 3 * c_.used * c_.ffn_size + kTokens);
  const Program program = Model().Compile({.optimize = false});
  EXPECT_EQ(program.layer_weights + program.head_weights, weights);
  EXPECT_EQ(program.streamed_weight_bytes, 4 * weights);
  int64_t bytes = 0;
  for (const Launch& launch : program.decode.launches) {
    bytes += program.kernels[launch.kernel].cost.weight_bytes;
  }
  EXPECT_EQ(bytes, 4 * weights);
}

// The ids hide it, so the shares have to carry it.
TEST_P(ExpertsTest, NanInTheRouterReachesTheLogits) {
  tensors_["blk.0.ffn_gate_inp.weight"][2 * kWidth] = NAN;
  EXPECT_NE(Model().Choices(1).status().message().find("NaN"), std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(
    Routers, ExpertsTest,
    testing::Values(ExpertsConfig{.count = 7, .used = 2, .ffn_size = 37, .normalize = false},
                    ExpertsConfig{.count = 36,
                                  .used = 3,
                                  .ffn_size = 64,
                                  .sigmoid = true,
                                  .scale = 2.5,
                                  .groups = 6,
                                  .groups_used = 2}),
    [](const auto& test) { return test.param.sigmoid ? "sigmoid_in_groups" : "softmax"; });

}  // namespace
}  // namespace lathe
