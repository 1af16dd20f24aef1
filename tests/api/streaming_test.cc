// Streamed experts against plain stacks, with real kernels: the same bits, however they are run.
#include <gmock/gmock.h>

#include "api/compiler/checkpoint_source.h"
#include "lathe/telemetry.h"
#include "runtime/verify/verify.h"
#include "tests/api/stand_in.h"

namespace lathe {
namespace {

constexpr int kLayers = 4;
constexpr int kExperts = 8;

// A Gemma 4 whose layers alternate between rings and pages. The last few may read earlier caches.
std::string ExpertsFolder(int sharing_layers) {
  const fs::path model = Folder("experts" + std::to_string(sharing_layers));
  if (!fs::create_directory(model)) return model;
  WriteWeights(model / "model.safetensors", "experts");
  std::ofstream(model / "config.json") << R"({
      "model_type": "gemma4_text", "hidden_size": 64, "intermediate_size": 96, "vocab_size": 200,
      "num_hidden_layers": 4, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32,
      "global_head_dim": 32, "sliding_window": 70, "max_position_embeddings": 2048,
      "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
      "hidden_size_per_layer_input": 0, "tie_word_embeddings": false, "enable_moe_block": true,
      "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 32,
      "num_kv_shared_layers": )" << sharing_layers
                                       << "}";
  return model;
}

CompileOptions WithPlainStacks(CompileOptions options) {
  options.disabled_passes = {"stream-experts"};
  return options;
}

// A prompt, a fork that goes on beside it in one batch, and some generated tokens of both.
Bits Converse(Model& model, int prompt) {
  Bits bits;
  const auto step = [&](const std::vector<StepInput>& batch) {
    const auto logits = model.Step(batch).value();
    for (const std::vector<float>& rows : logits) {
      std::ranges::copy(BitsOf(rows), std::back_inserter(bits));
    }
  };
  const Tokens tokens = RandomTokens(prompt);
  const std::span<const int32_t> all = tokens;
  Sequence first = model.NewSequence();
  step({{&first, all.first(prompt / 8), 0}});
  Sequence second = first.Fork();
  step({{&first, all, prompt / 2}, {&second, all.last(prompt / 4), 1}});
  for (int i = 0; i < 2; ++i) {
    step({{&first, all.subspan(i, 1), 1, true}, {&second, all.subspan(i + 2, 1), 1, true}});
  }
  return bits;
}

TEST(Streaming, NoOptionChangesABitOnTheCpu) {
  for (const int sharing_layers : {0, 2}) {
    const std::string folder = ExpertsFolder(sharing_layers);
    Model plain = Load(folder, {.compile = WithPlainStacks({})}).value();
    const Bits expected = Converse(plain, 1300);
    const std::vector<RunOptions> runs = {
        {},
        {.expert_slots = 2, .pilot = "off"},
        {.expert_slots = 3, .expert_policy = "lru", .read_advice = "on", .pilot = "hint"},
        {.expert_slots = 2, .pilot = "two-step", .pilot_max_rows = 2000},
        {.chunk = 128, .expert_slots = 5, .read_advice = "adaptive"}};
    for (const RunOptions& run : runs) {
      Model model = Load(folder, {.run = run}).value();
      EXPECT_TRUE(Converse(model, 1300) == expected)
          << sharing_layers << " sharing layers, run " << &run - runs.data();
    }
  }
}

TEST(Streaming, NorAtO0) {
  const CompileOptions compile = {.optimize = false};
  Model plain = Load(ExpertsFolder(0), {.compile = WithPlainStacks(compile)}).value();
  Model model = Load(ExpertsFolder(0), {.compile = compile, .run = {.expert_slots = 2}}).value();
  EXPECT_TRUE(Converse(model, 440) == Converse(plain, 440));
}

TEST(Streaming, ALongPromptReadsEachExpertOnce) {
  Model model = Load(ExpertsFolder(0), {.run = {.expert_slots = 2}}).value();
  Sequence sequence = model.NewSequence();
  Extend(model, sequence, RandomTokens(1600));
  const ExpertTelemetry counts = model.DrainTelemetry().experts.value();
  EXPECT_EQ(counts.hits, 0);
  EXPECT_LE(counts.misses, kLayers * kExperts);
  EXPECT_GT(counts.misses, kLayers * kExperts / 2);
}

TEST(Streaming, AFileThatIsCutShortFailsTheStepAndNotTheProcess) {
  const fs::path folder = Folder("cut");
  fs::copy(ExpertsFolder(0), folder);
  Model model = Load(folder.string(), {.run = {.expert_slots = 2}}).value();
  Sequence sequence = model.NewSequence();
  const Tokens tokens = RandomTokens(20);
  Extend(model, sequence, tokens);
  fs::resize_file(folder / "model.safetensors", 0);
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(model.Step({{{&sequence, tokens, 1}}}).status().ToString(),
                testing::HasSubstr("model.safetensors was cut short while it was in use"));
    EXPECT_EQ(sequence.tokens().size(), tokens.size());
  }
}

TEST(Streaming, VerifyCanWatchBothPrograms) {
  const auto start = [](bool optimize) {
    const LoadOptions options = {.compile = {.optimize = optimize, .kv = "f16"},
                                 .run = {.threads = 1, .chunk = 64, .expert_slots = 2}};
    CompiledModel model = OpenSource(ExpertsFolder(0), options).value()->Compile({}, {}).value();
    return Engine::Create(model.program, model.weights, options.run).value();
  };
  const Verification verification = Verify(*start(true), *start(false), RandomTokens(20)).value();
  EXPECT_TRUE(verification.worst.agrees()) << verification.worst.tuned.kernel;
  EXPECT_GT(verification.compared, 100);
}

TEST(StreamingOnGpu, WavesChangeNoBit) {
  const StandIn gpu("cuda");
  const auto converse = [&](int64_t slots, const std::string& pilot) {
    const RunOptions run = {.device = "cuda", .expert_slots = slots, .pilot = pilot};
    Model model = Load(ExpertsFolder(0), {.run = run, .strict = true}).value();
    return Converse(model, 16);
  };
  EXPECT_TRUE(converse(2, "hint") == converse(0, "off"));
}

}  // namespace
}  // namespace lathe
