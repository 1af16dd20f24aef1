#include "tests/codegen/probe_model.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <map>

#include "api/compiler/goal.h"
#include "api/driver/driver.h"
#include "runtime/devices/registry.h"
#include "support/status.h"
#include "tests/devices/backend.h"

namespace lathe {
namespace {

std::vector<int32_t> FirstTokens(int count) {
  std::vector<int32_t> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = i % ProbeModel::kVocabulary;
  return tokens;
}

std::vector<float> AllLogits(Engine& engine, bool generated, int rounds = 1) {
  const std::vector<int32_t> tokens = FirstTokens(rounds * ProbeModel::kVocabulary);
  const Extension all = {engine.NewSequence(), tokens, std::ssize(tokens), generated};
  std::vector<float> logits;
  const absl::Status status =
      engine.Step({&all, 1}, [&](size_t, int64_t, std::span<const float> row) {
        logits.insert(logits.end(), row.begin(), row.end());
      });
  EXPECT_TRUE(status.ok()) << status;
  return logits;
}

}  // namespace

ProbeModel::Matrix ProbeModel::Floats(const std::vector<float>& values) {
  const Bytes bytes = std::as_bytes(std::span(values));
  return {FindFormat("f32"), {bytes.begin(), bytes.end()}};
}

ProbeModel::ProbeModel() {
  checkpoint_.config = {.family = "llama",
                        .vocabulary = kVocabulary,
                        .hidden_size = kWidth,
                        .max_context = 512,
                        .norm_epsilon = 1e-20F};
  Add("output_norm.weight", {kWidth}, Floats(std::vector<float>(kWidth, 1)));
}

ProbeModel::ProbeModel(const Matrix& embedding, const Matrix& head) : ProbeModel() {
  Add("token_embd.weight", {kVocabulary, kWidth}, embedding);
  Add("output.weight", {kVocabulary, kWidth}, head);
}

ProbeModel::ProbeModel(const ExpertsConfig& experts) : ProbeModel() {
  constexpr int kHead = 16;
  checkpoint_.config.layers = {{.experts = true}};
  checkpoint_.config.attention = {.heads = 1, .kv_heads = 1, .head_size = kHead, .scale = 1};
  checkpoint_.config.experts = experts;
  const Matrix zeros = Floats(std::vector<float>(kHead * kWidth));
  for (const char* name : {"q", "k", "v"}) {
    Add(Cat("blk.0.attn_", name, ".weight"), {kHead, kWidth}, zeros);
  }
  Add("blk.0.attn_output.weight", {kWidth, kHead}, zeros);
  for (const char* name : {"attn", "ffn"}) {
    Add(Cat("blk.0.", name, "_norm.weight"), {kWidth}, Floats(std::vector<float>(kWidth, 1)));
  }
}

void ProbeModel::Add(const std::string& name, std::vector<int64_t> shape, const Matrix& matrix) {
  const std::filesystem::path path = Cat(testing::TempDir(), "lathe-probe-", getpid());
  AtomicFile out = AtomicFile::Create(path).value();
  EXPECT_TRUE(out.Append(matrix.bytes).ok() && out.Commit().ok());
  const auto file = MappedFile::Open(path).value();
  std::filesystem::remove(path);
  checkpoint_.tensors[name] = {name, std::move(shape), matrix.format, {file, file->bytes()}};
}

Program ProbeModel::Compile(const CompileOptions& options) const {
  return Compilation::Import(checkpoint_, options).value().Compile().value();
}

std::string ProbeModel::Assembly(const std::string& target) const {
  return Compilation::Import(checkpoint_, {.target = target}).value().Print("asm").value();
}

bool ProbeModel::Links(const std::string& target) const {
  return Compilation::Import(checkpoint_, {.target = target}).value().Compile().ok();
}

std::unique_ptr<Engine> ProbeModel::Start(const CompileOptions& options, int chunk,
                                          const std::string& gpu, const std::string& form) const {
  Placement placement;
  std::vector<std::unique_ptr<Device>> devices;
  if (!gpu.empty()) {
    placement = {{{GpuTarget::Parse(gpu).value()}}, 1, 1};
    setenv("LATHE_CUDA_LIBRARY", StandIn("libcuda.so.1").c_str(), /*overwrite=*/1);
    setenv("VK_DRIVER_FILES", "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json", /*overwrite=*/1);
    devices.push_back(OpenGpu(placement.gpus[0].target.api, 0).value());
  }
  // Compiling is most of these tests' cost, and does not depend on the weights' values.
  static std::map<std::string, Program> programs;
  const Compilation compilation = Compilation::Import(checkpoint_, options, placement).value();
  const auto [entry, is_new] = programs.try_emplace(compilation.CacheKey());
  if (is_new) entry->second = compilation.Compile().value();
  Program program = entry->second;
  bool has_form = form.empty();
  for (Kernel& kernel : program.kernels) {
    if (form.empty()) continue;
    has_form |= kernel.form == form;
    for (const Rival& rival : std::exchange(kernel.rivals, {})) {
      if (rival.form != form) continue;
      kernel.stages = rival.stages;
      has_form = true;
    }
  }
  EXPECT_TRUE(has_form) << form;
  const WeightSources sources = FindWeights(program, checkpoint_).value();
  auto engine = Engine::Create(program, sources, {.chunk = chunk, .expert_slots = slots_},
                               std::move(devices), CompileCache(""))
                    .value();
  for (const Decision& verdict : engine->evidence())
    EXPECT_FALSE(verdict.fallback) << verdict.what << verdict.why;
  return engine;
}

std::vector<float> ProbeModel::Logits(const CompileOptions& options, int chunk, int rounds) const {
  return AllLogits(*Start(options, chunk), /*generated=*/false, rounds);
}

std::vector<float> ProbeModel::GpuLogits(const CompileOptions& options, const std::string& target,
                                         bool generated, const std::string& form) const {
  return AllLogits(*Start(options, kVocabulary, target, form), generated);
}

absl::StatusOr<std::vector<int32_t>> ProbeModel::Choices(int tokens,
                                                         const std::string& target) const {
  const auto engine = Start({.head = "fused"}, 1, target);
  const std::vector<int32_t> ids = FirstTokens(tokens);
  const Extension all = {engine->NewSequence(), ids, tokens, /*generated=*/true};
  std::vector<int32_t> choices;
  RETURN_IF_ERROR(engine->StepGreedily(
      {&all, 1}, [&](size_t, int64_t, int32_t choice) { choices.push_back(choice); }));
  return choices;
}

}  // namespace lathe
