#include "tests/codegen/probe_model.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <map>
#include <numeric>

#include "api/driver.h"
#include "runtime/devices/registry.h"
#include "support/status.h"
#include "tests/devices/backend.h"

namespace lathe {
namespace {

std::vector<int32_t> FirstTokens(int count) {
  std::vector<int32_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

std::vector<float> AllLogits(Engine& engine, bool generated) {
  const std::vector<int32_t> tokens = FirstTokens(ProbeModel::kVocabulary);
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

ProbeModel::ProbeModel(const Matrix& embedding, const Matrix& head) {
  constexpr int kInner = 16;
  checkpoint_.config = {.family = "llama",
                        .vocabulary = kVocabulary,
                        .hidden_size = kWidth,
                        .ffn_size = kInner,
                        .layers = 0,
                        .heads = 1,
                        .kv_heads = 1,
                        .head_size = kInner,
                        .max_context = kVocabulary,
                        .norm_epsilon = 1e-20F,
                        .rope = {std::vector<float>(kInner / 2)}};
  Add("output_norm", {kWidth}, Floats(std::vector<float>(kWidth, 1)));
  Add("token_embd", {kVocabulary, kWidth}, embedding);
  Add("output", {kVocabulary, kWidth}, head);
}

void ProbeModel::Add(const std::string& name, std::vector<int64_t> shape, const Matrix& matrix) {
  const std::filesystem::path path = Cat(testing::TempDir(), "lathe-probe-", getpid());
  AtomicFile out = AtomicFile::Create(path).value();
  EXPECT_TRUE(out.Append(matrix.bytes).ok() && out.Commit().ok());
  const auto file = MappedFile::Open(path).value();
  std::filesystem::remove(path);
  checkpoint_.tensors[name + ".weight"] = {
      name, std::move(shape), matrix.format, {file, file->bytes()}};
}

std::string ProbeModel::Assembly(const std::string& target) const {
  return Compilation::Import(checkpoint_, {.target = target}).value().Print("asm").value();
}

bool ProbeModel::Links(const std::string& target) const {
  return Compilation::Import(checkpoint_, {.target = target}).value().Compile().ok();
}

std::unique_ptr<Engine> ProbeModel::Start(const CompileOptions& options, int chunk,
                                          const std::string& gpu) const {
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
  const Program& program = entry->second;
  WeightSources sources;
  for (const Weight& weight : program.weights) {
    sources.slices.push_back(checkpoint_.tensors.at(weight.source).data);
  }
  auto engine =
      Engine::Create(program, sources, {.chunk = chunk}, std::move(devices), CompileCache(""))
          .value();
  for (const Decision& verdict : engine->evidence())
    EXPECT_FALSE(verdict.fallback) << verdict.what << verdict.why;
  return engine;
}

std::vector<float> ProbeModel::Logits(const CompileOptions& options, int chunk) const {
  return AllLogits(*Start(options, chunk), /*generated=*/false);
}

std::vector<float> ProbeModel::GpuLogits(const CompileOptions& options, const std::string& target,
                                         bool generated) const {
  return AllLogits(*Start(options, kVocabulary, target), generated);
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
