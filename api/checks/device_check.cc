#include "api/checks/device_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "api/compiler/goal.h"
#include "frontends/tensors.h"
#include "runtime/devices/registry.h"
#include "support/status.h"

namespace lathe {
namespace {

// One block of the widest format in a row, and a head that fills no tile.
constexpr int64_t kWidth = 256;
constexpr int64_t kHeadSize = 64;
constexpr int64_t kVocabulary = 139;
constexpr int64_t kPrompt = 131;  // More than the tallest tile.
constexpr int64_t kGenerated = 2;

// Rounding a row to int8 moves a product by about 2^-7 of its size. A token meets four such rows
// in turn and one in the head, and the gate's product doubles its share. A wrong kernel gives 1.
constexpr double kMostError = 0x1p-7 * 8;

// How far a block is from keeping activations near 1, in doublings of their variance.
double Miss(const Format& format, const std::string& block) {
  double squares = 0;
  for (const double weight : format.Decode(AsBytes(block))) squares += weight * weight;
  const double miss = std::abs(std::log2(squares / format.block_values * kWidth) + 0.5);
  return std::isfinite(miss) ? miss : HUGE_VAL;
}

// Random bytes, whose floats are drawn again, one at a time, until the weights have the right size.
std::string RandomBlock(const Format& format, std::mt19937& random) {
  std::string block(format.block_bytes, '\0');
  double miss = HUGE_VAL;
  for (int draw = 0; miss > 1.5; ++draw) {
    if (draw % 1024 == 0) {
      for (char& byte : block) byte = random();
      miss = Miss(format, block);
    }
    const Plane& plane = format.planes[random() % format.planes.size()];
    if (plane.integer()) continue;
    const int element = static_cast<int>(random() % (format.block_values / plane.period));
    std::string other = block;
    for (int bit = 0; bit < plane.bits; ++bit) {
      const int at = plane.Position(element, bit);
      other[at / 8] ^= random() % 2 << at % 8;
    }
    if (const double next = Miss(format, other); next <= miss) {
      miss = next;
      block = other;
    }
  }
  return block;
}

FileSlice RandomWeights(const Format& format, int64_t values, std::mt19937& random) {
  std::vector<std::string> blocks(64);
  for (std::string& block : blocks) block = RandomBlock(format, random);
  std::string bytes;
  while (std::ssize(bytes) < format.Bytes(values)) bytes += blocks[random() % blocks.size()];
  return InMemory(std::vector(bytes.begin(), bytes.end()));
}

// One layer, whose matrices take the formats in turn from `next` on.
Checkpoint MakeModel(std::span<const Format* const> formats, size_t& next) {
  Checkpoint model = {.path = "a made-up model",
                      .config = {.family = "llama",
                                 .vocabulary = kVocabulary,
                                 .hidden_size = kWidth,
                                 .max_context = 256,
                                 .norm_epsilon = 1e-5,
                                 .layers = {{.ffn_size = kWidth}},
                                 .attention = {.heads = kWidth / kHeadSize,
                                               .kv_heads = 2,
                                               .head_size = kHeadSize,
                                               .scale = 1 / std::sqrt(float{kHeadSize})}}};
  for (int pair = 0; pair < kHeadSize / 2; ++pair) {
    model.config.attention.rope.frequencies.push_back(std::pow(0.75F, pair));
  }
  for (const char* norm : {"blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"}) {
    model.tensors[Cat(norm, ".weight")] = VectorTensor(norm, std::vector<float>(kWidth, 1));
  }
  const std::pair<const char*, int64_t> matrices[] = {
      {"blk.0.attn_q", kWidth},        {"blk.0.attn_k", 2 * kHeadSize},
      {"blk.0.attn_v", 2 * kHeadSize}, {"blk.0.attn_output", kWidth},
      {"blk.0.ffn_gate", kWidth},      {"blk.0.ffn_up", kWidth},
      {"blk.0.ffn_down", kWidth},      {"output", kVocabulary},
      {"token_embd", kVocabulary}};
  std::mt19937 random(next);
  for (const auto& [name, rows] : matrices) {
    const Format* format = formats[next++ % formats.size()];
    model.tensors[Cat(name, ".weight")] = {
        name, {rows, kWidth}, format, RandomWeights(*format, rows * kWidth, random)};
  }
  --next;  // The embedding is no matmul, so its format has yet to be tried in one.
  return model;
}

// The logits of a prompt, and of some tokens after it.
absl::StatusOr<std::vector<float>> Run(const Checkpoint& model, const DeviceInfo& device,
                                       const CompileOptions& options,
                                       std::vector<Decision>& findings) {
  ASSIGN_OR_RETURN(const Goal goal, Goal::ForRoute({{device}, {device}}, options));
  ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(model));
  ASSIGN_OR_RETURN(Program program, compilation.Compile());
  ASSIGN_OR_RETURN(WeightSources weights, FindWeights(program, model));
  std::vector<std::unique_ptr<Device>> gpus;
  if (device.api != Api::kCpu) {
    ASSIGN_OR_RETURN(gpus.emplace_back(), OpenGpu(device.api, device.index));
  }
  ASSIGN_OR_RETURN(const auto engine, Engine::Create(std::move(program), std::move(weights), {},
                                                     std::move(gpus), CompileCache("")));
  findings.insert(findings.end(), engine->evidence().begin(), engine->evidence().end());

  std::vector<float> logits;
  const LogitsSink keep = [&](size_t, int64_t, std::span<const float> row) {
    logits.insert(logits.end(), row.begin(), row.end());
  };
  std::vector<int32_t> tokens(kPrompt);
  std::iota(tokens.begin(), tokens.end(), 0);
  const SequenceId sequence = engine->NewSequence();
  RETURN_IF_ERROR(engine->Step({{{sequence, tokens, kPrompt}}}, keep));
  for (int32_t token = 0; token < kGenerated; ++token) {
    RETURN_IF_ERROR(engine->Step({{{sequence, {&token, 1}, 1, /*generated=*/true}}}, keep));
  }
  return logits;
}

}  // namespace

absl::StatusOr<std::vector<Decision>> CheckDevice(const DeviceInfo& device) {
  std::vector<const Format*> formats;
  // A sparse format has kernels of its own where it is alone in a launch, so it takes half a model.
  for (const Format* format : AllFormats()) {
    formats.insert(format->sparse() ? formats.begin() : formats.end(), format->sparse() ? 4 : 1,
                   format);
  }
  // A software device would take many minutes to compile all formats, so it gets one model.
  if (device.software) {
    formats.clear();
    for (const char* name : {"q4_k", "q4_k", "q6_k", "bf16", "q4_0", "q4_0", "q8_0", "q6_k"}) {
      formats.push_back(FindFormat(name));
    }
  }
  std::vector<Decision> findings;
  for (size_t next = 0;
       next < formats.size() && std::ranges::none_of(findings, &Decision::fallback);) {
    // The first model has the device's usual attention, and the others the form that all have.
    const CompileOptions options = {.attention = next == 0 ? "auto" : "tiled"};
    const Checkpoint model = MakeModel(formats, next);
    ASSIGN_OR_RETURN(const auto expected, Run(model, {}, {.optimize = false}, findings));
    ASSIGN_OR_RETURN(const auto actual, Run(model, device, options, findings));
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      errors += std::pow(actual[i] - expected[i], 2);
      squares += std::pow(expected[i], 2);
    }
    const double error = std::sqrt(errors / squares);
    const bool right = error <= kMostError;
    findings.push_back({"logits", right ? "right" : "wrong",
                        Cat("they differ from the CPU's at -O0 by ", std::round(1e4 * error) / 100,
                            "%, and rounding explains up to ", 100 * kMostError, "%"),
                        !right});
  }
  return findings;
}

}  // namespace lathe
