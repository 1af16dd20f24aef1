// Uses only the public headers, as a program that embeds lathe would.
#include "lathe/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "lathe/compiler.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<int32_t>;
using Bits = std::vector<uint32_t>;

constexpr int kVocabulary = 200;
constexpr int kContext = 256;

void WriteWeights(const fs::path& path) {
  std::vector<float> values;
  std::ostringstream header;
  const auto add = [&](const std::string& name, int rows, int columns = 0) {
    header << (values.empty() ? "{\"" : ",\"") << name << R"(.weight":{"dtype":"F32","shape":[)"
           << rows << (columns ? "," + std::to_string(columns) : "") << R"(],"data_offsets":[)"
           << 4 * values.size();
    std::mt19937 random(values.size());
    std::normal_distribution<float> value(columns ? 0 : 1, columns ? 1 / std::sqrt(columns) : 0.2);
    for (int i = 0; i < rows * std::max(columns, 1); ++i) values.push_back(value(random));
    header << "," << 4 * values.size() << "]}";
  };
  add("model.embed_tokens", kVocabulary, 64);
  add("model.norm", 64);
  add("lm_head", kVocabulary, 64);
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    for (const char* name : {"input", "post_attention"}) add(layer + name + "_layernorm", 64);
    for (const char* name : {"q", "o"}) add(layer + "self_attn." + name + "_proj", 64, 64);
    for (const char* name : {"k", "v"}) add(layer + "self_attn." + name + "_proj", 32, 64);
    for (const char* name : {"gate", "up"}) add(layer + "mlp." + name + "_proj", 96, 64);
    add(layer + "mlp.down_proj", 64, 96);
  }
  header << "}" << std::string(7 - header.view().size() % 8, ' ');
  const uint64_t size = header.view().size();
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&size), sizeof size) << header.view();
  file.write(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

// A random Llama with no tokenizer, and a compile cache, in a folder that lasts for all the tests.
const std::string& Folder() {
  static const struct Temporary {
    Temporary() {
      setenv("LATHE_CACHE_DIR", (std::string(mkdtemp(path.data())) + "/cache").c_str(), 1);
      WriteWeights(path + "/model.safetensors");
      std::ofstream(path + "/config.json")
          << R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 96,
                 "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,
                 "vocab_size": )"
          << kVocabulary << R"(, "max_position_embeddings": )" << kContext << "}";
    }
    ~Temporary() { fs::remove_all(path); }
    std::string path = fs::temp_directory_path() / "lathe-api-XXXXXX";
  } folder;
  return folder.path;
}

Model LoadTiny(const LoadOptions& options = {}) { return Load(Folder(), options).value(); }

Tokens RandomTokens(int count) {
  std::minstd_rand random(count);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = random() % kVocabulary;
  return tokens;
}

Bits BitsOf(const std::vector<float>& values) {
  Bits bits;
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

// The logits of every one of the tokens, with the sequence alone in its batch.
Bits Extend(Model& model, Sequence& sequence, std::span<const int32_t> tokens) {
  return BitsOf(model.Step({{{&sequence, tokens, std::ssize(tokens)}}}).value()[0]);
}

// The same for the last `rows` of the tokens, from an empty sequence.
Bits Alone(Model& model, std::span<const int32_t> tokens, size_t rows) {
  Sequence sequence = model.NewSequence();
  const Bits all = Extend(model, sequence, tokens);
  return {all.end() - rows * kVocabulary, all.end()};
}

class SameBits : public testing::TestWithParam<CompileOptions> {
 protected:
  Model model_ = LoadTiny({.compile = GetParam()});
};

INSTANTIATE_TEST_SUITE_P(
    , SameBits,
    testing::Values(CompileOptions{}, CompileOptions{.optimize = false},
                    CompileOptions{.quantize = "q8_0"},
                    CompileOptions{.target = "x86-64-v3", .emulate = true, .quantize = "q4_0"},
                    CompileOptions{
                        .target = "x86-64-v4-vnni", .emulate = true, .quantize = "q4_0"}));

TEST_P(SameBits, AloneOrInRaggedBatches) {
  // How many tokens each of three sequences takes in each step: few rows run on the decode phase,
  // and many on the prefill phase. They cross the pages' borders at different times.
  const std::vector<std::vector<size_t>> steps = {{1, 1, 0},  {61, 5, 130}, {1, 1, 1}, {1, 0, 1},
                                                  {1, 70, 1}, {2, 1, 1},    {0, 0, 1}, {3, 3, 3}};
  const Tokens tokens[] = {RandomTokens(200), RandomTokens(201), RandomTokens(202)};
  Sequence sequences[] = {model_.NewSequence(), model_.NewSequence(), model_.NewSequence()};
  for (size_t step = 0; step < steps.size(); ++step) {
    std::vector<StepInput> batch;
    for (size_t i = 0; i < 3; ++i) {
      const size_t count = steps[step][i];
      const size_t wanted[] = {count, 1, step % 3};
      batch.push_back({&sequences[i], std::span(tokens[i]).subspan(sequences[i].length(), count),
                       static_cast<int64_t>(std::min(count, wanted[i]))});
    }
    const auto logits = model_.Step(batch).value();
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(BitsOf(logits[i]) == Alone(model_, sequences[i].tokens(), batch[i].logit_rows))
          << "step " << step << ", sequence " << i;
    }
  }
}

TEST_P(SameBits, AfterFork) {
  for (const int shared : {1, 64, 70}) {
    Sequence original = model_.NewSequence();
    Extend(model_, original, RandomTokens(shared));
    Sequence fork = original.Fork();
    for (const int count : {1, 66}) {
      const Tokens first = RandomTokens(count);
      const Tokens second = RandomTokens(count + 1);
      const auto logits =
          model_.Step({{{&original, first, count}, {&fork, second, count + 1}}}).value();
      EXPECT_TRUE(BitsOf(logits[0]) == Alone(model_, original.tokens(), count)) << shared;
      EXPECT_TRUE(BitsOf(logits[1]) == Alone(model_, fork.tokens(), count + 1)) << shared;
    }
  }
}

TEST_P(SameBits, AfterTruncate) {
  Sequence original = model_.NewSequence();
  Extend(model_, original, RandomTokens(150));
  for (const int kept : {149, 128, 65, 3, 0}) {
    Sequence fork = original.Fork();
    fork.Truncate(kept);
    ASSERT_EQ(fork.length(), kept);
    const Bits logits = Extend(model_, fork, RandomTokens(2));
    EXPECT_TRUE(logits == Alone(model_, fork.tokens(), 2)) << kept;
  }
  const Bits logits = Extend(model_, original, RandomTokens(1));
  EXPECT_TRUE(logits == Alone(model_, original.tokens(), 1));
}

TEST_P(SameBits, FromAnArtifact) {
  const fs::path path = Folder() + "/tiny.lathe";
  ASSERT_EQ(Compile(Folder(), path, {.compile = GetParam()}), absl::OkStatus());
  Model opened = Model::Open(path, {.threads = 3, .chunk = 7}).value();
  EXPECT_TRUE(Alone(opened, RandomTokens(80), 80) == Alone(model_, RandomTokens(80), 80));
}

TEST(Sequences, OutliveTheirModel) {
  std::optional<Model> model = LoadTiny();
  Sequence sequence = model->NewSequence();
  Extend(*model, sequence, RandomTokens(5));
  model.reset();
  Sequence fork = sequence.Fork();
  fork.Truncate(2);
  EXPECT_EQ(sequence.length(), 5);
  EXPECT_EQ(fork.length(), 2);
  EXPECT_FALSE(LoadTiny().Step({{{&sequence, RandomTokens(1)}}}).ok());
}

TEST(Sequences, SurviveMoves) {
  Model model = LoadTiny();
  Sequence source = model.NewSequence();
  Extend(model, source, RandomTokens(5));
  Sequence target = model.NewSequence();
  target = std::move(source);
  source = model.NewSequence();
  Model moved = std::move(model);
  const Bits logits = Extend(moved, target, target.tokens());
  ASSERT_EQ(target.length(), 10);
  EXPECT_TRUE(logits == Alone(moved, target.tokens(), 5));
}

TEST(Step, ChangesNothingAfterAnError) {
  Model model = LoadTiny();
  Model other = LoadTiny();
  Sequence good = model.NewSequence();
  Sequence bad = model.NewSequence();
  Sequence foreign = other.NewSequence();
  const Tokens three = RandomTokens(3);
  const Tokens too_many = RandomTokens(kContext + 1);
  const Tokens unknown = {kVocabulary};
  for (const StepInput& input : std::vector<StepInput>{{nullptr, three},
                                                       {&foreign, three},
                                                       {&good, three},
                                                       {&bad, three, 4},
                                                       {&bad, three, -1},
                                                       {&bad, too_many},
                                                       {&bad, unknown}}) {
    EXPECT_FALSE(model.Step({{{&good, three}, input}}).ok());
    EXPECT_EQ(good.length() + bad.length(), 0);
  }
  EXPECT_TRUE(Extend(model, good, three) == Alone(model, three, 3));
}

const GenerateOptions kSampled = {.max_tokens = 12,
                                  .temperature = 1,
                                  .repetition_penalty = 1.3,
                                  .seed = 5,
                                  .end_tokens = Tokens()};

TEST(Generate, StreamsEachTokenUntilCancelled) {
  Model model = LoadTiny();
  const Reply whole = model.Generate(RandomTokens(9), kSampled).value();
  EXPECT_EQ(whole.finish_reason, FinishReason::kLength);
  EXPECT_EQ(whole.prefill_tokens, 9);
  EXPECT_EQ(whole.decode_tokens, 11);
  Tokens seen;
  const auto take_four = [&](int32_t token, std::string_view) {
    seen.push_back(token);
    return seen.size() < 4;
  };
  const Reply cut = model.Generate(RandomTokens(9), kSampled, take_four).value();
  EXPECT_EQ(cut.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(cut.tokens, seen);
  EXPECT_EQ(seen, Tokens(whole.tokens.begin(), whole.tokens.begin() + 4));
}

TEST(Generate, ReusesTheCommonPrefixAndAppliesNoTokenTwice) {
  Model model = LoadTiny();
  Sequence cache = model.NewSequence();
  GenerateOptions cached = kSampled;
  cached.sequence = &cache;
  Tokens prompt = RandomTokens(70);
  const auto computed = [&] {
    const Reply reply = model.Generate(prompt, cached).value();
    EXPECT_EQ(reply.tokens, model.Generate(prompt, kSampled).value().tokens);
    return reply.prefill_tokens;
  };
  EXPECT_EQ(computed(), 70);
  EXPECT_EQ(computed(), 1);
  prompt.assign(cache.tokens().begin(), cache.tokens().end());
  prompt.insert(prompt.end(), {1, 2, 3});
  EXPECT_EQ(computed(), 3);
  prompt[10] ^= 1;
  EXPECT_EQ(computed(), std::ssize(prompt) - 10);
}

TEST(Generate, RefusesWhatItCannotDo) {
  Model model = LoadTiny();
  EXPECT_FALSE(model.Generate({}).ok());
  EXPECT_TRUE(absl::IsOutOfRange(model.Generate(RandomTokens(kContext + 1)).status()));
  EXPECT_FALSE(model.Generate(RandomTokens(1), {.max_tokens = -1}).ok());
  EXPECT_FALSE(model.Generate(RandomTokens(1), {.top_p = 2}).ok());
  EXPECT_FALSE(model.Generate(RandomTokens(1), {.stop_strings = {"needs a tokenizer"}}).ok());
  EXPECT_FALSE(model.Tokenize("text").ok());
}

TEST(Compiler, PrintsIrAndRefusesBadOptions) {
  EXPECT_NE(PrintIr(Folder(), "Graph").value().find("graph."), std::string::npos);
  EXPECT_FALSE(PrintIr(Folder(), "ptx").ok());
  EXPECT_FALSE(Load(Folder(), {.compile = {.kv = "q3"}}).ok());
  EXPECT_FALSE(Load(Folder(), {.run = {.threads = -1}}).ok());
  EXPECT_FALSE(Model::Open(Folder() + "/config.json").ok());
}

}  // namespace
}  // namespace lathe
