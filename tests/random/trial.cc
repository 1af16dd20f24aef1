#include "tests/random/trial.h"

#include <iostream>

#include "api/compiler/goal.h"
#include "codegen/cpu/target.h"
#include "passes/pipeline.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/devices/registry.h"
#include "runtime/experts/look_ahead.h"
#include "support/quantize_request.h"
#include "tests/random/shapes.h"
#include "tests/random/weights.h"

namespace lathe {
namespace {

// Many pass the first page of the cache, and some the tallest tile. A few have more pages than
// attention has strands. Only small models get those, since -O0 is slow.
int64_t RandomLength(Dice& dice, const ModelConfig& config, bool on_gpu) {
  const int64_t size = config.hidden_size * std::ssize(config.layers);
  if (size <= 100 && !on_gpu && dice.Chance(0.04)) return dice.Between(1030, 1100);
  return size <= 256 && dice.Chance(0.2) ? dice.Between(129, 170) : dice.Between(25, 85);
}

CompileOptions RandomOptions(Dice& dice, const cpu::Target& cpu, bool on_gpu) {
  CompileOptions options = {.target = cpu.name};
  // Emulated code is slow to compile.
  options.emulate = dice.Chance(0.05) || !HostLacks(cpu.features).empty();
  options.optimize = dice.Chance(0.95);
  // A GPU leaves a q8 cache to the CPU.
  options.kv = dice.Chance(on_gpu ? 0.05 : 0.25) ? "q8" : dice.OneOf({"f16", "f16", "f32"});
  if (dice.Chance(0.1)) options.quantize = dice.From(kQuantizeFormats);
  if (dice.Chance(0.15))
    options.prefill_mode = on_gpu && dice.Chance(0.7) ? "device-f32" : "cpu-f32";
  options.attention = dice.OneOf({"auto", "auto", "tiled", "matrix"});
  options.cpu_experts = dice.Chance(0.15);
  const double share = dice.OneOf({0.0, 0.0, 0.1, 0.3});
  for (const PassEntry& pass : kPasses) {
    const bool needed = !pass.needed.empty() || pass.name == "quantize-weights";
    if (!needed && dice.Chance(share)) options.disabled_passes.emplace_back(pass.name);
  }
  std::cout << "options: --cpu " << cpu.name << (options.emulate ? " --emulate" : "")
            << (options.optimize ? "" : " -O0") << " --kv " << options.kv
            << (options.quantize.empty() ? "" : " --quantize " + options.quantize)
            << " --prefill-mode " << options.prefill_mode << " --attention " << options.attention
            << (options.cpu_experts ? " --cpu-experts" : "");
  for (const std::string& pass : options.disabled_passes) std::cout << " --disable-pass " << pass;
  std::cout << '\n';
  return options;
}

// Some leave a phase to the CPU, and some every matrix above a size.
Placement RandomPlacement(Dice& dice, const GpuTarget& target, const CompileOptions& options,
                          const Checkpoint& checkpoint) {
  Placement placement = {{{target}}, 1, 1};
  if (options.prefill_mode == "cpu-f32") {
    placement.prefill = 0;
  } else if (dice.Chance(0.15)) {
    (options.prefill_mode == "auto" && dice.Chance(0.5) ? placement.prefill : placement.decode) = 0;
  }
  if (dice.Chance(0.1)) {
    for (const auto& [name, tensor] : checkpoint.tensors) {
      int64_t& most = placement.gpus[0].max_allocation;
      most = std::max(most, std::ssize(tensor.data.bytes) * 3 / 4);
    }
  }
  std::cout << "placement: prefill on " << placement.prefill << ", decode on " << placement.decode
            << ", largest allocation " << placement.gpus[0].max_allocation << '\n';
  return placement;
}

// With no twin to fall back on, the tuned kernels run whatever they compute. One of a kernel's
// rivals may take its place.
void KeepOneForm(Dice& dice, Program& program) {
  for (Kernel& kernel : program.kernels) {
    if (!kernel.rivals.empty() && dice.Chance(0.5)) kernel.stages = dice.From(kernel.rivals).stages;
    kernel.rivals.clear();
    kernel.twin.clear();
  }
}

absl::StatusOr<Program> CompileFor(const Checkpoint& checkpoint, const CompileOptions& options,
                                   const Placement& placement = {}) {
  ASSIGN_OR_RETURN(const Compilation graph, Compilation::Import(checkpoint, options, placement));
  return graph.Compile();
}

}  // namespace

absl::StatusOr<Trial> Trial::Draw(Dice& dice, const std::string& target) {
  const cpu::Target* cpu = cpu::FindTarget(target);
  const bool on_gpu = cpu == nullptr;
  Trial trial;
  trial.chunk_ = dice.Chance(0.6) ? 160 : dice.Between(9, 70);
  ModelConfig config = RandomConfig(dice, on_gpu);
  trial.length_ = RandomLength(dice, config, on_gpu);
  config.max_context = trial.length_ + dice.Between(0, 80);
  std::cout << "model: " << Describe(config) << '\n';
  ASSIGN_OR_RETURN(trial.checkpoint_, RandomCheckpoint(dice, config));
  std::cout << "formats:" << DescribeTensors(trial.checkpoint_) << '\n';

  if (on_gpu) cpu = &dice.From(cpu::AllTargets());
  const CompileOptions options = RandomOptions(dice, *cpu, on_gpu);
  Placement placement;
  if (on_gpu) {
    ASSIGN_OR_RETURN(const GpuTarget gpu, GpuTarget::Parse(target));
    placement = RandomPlacement(dice, gpu, options, trial.checkpoint_);
    ASSIGN_OR_RETURN(std::unique_ptr<Device> device, OpenGpu(gpu.api, 0));
    trial.gpu_.emplace(std::move(device));
  }
  ASSIGN_OR_RETURN(trial.tuned_, CompileFor(trial.checkpoint_, options, placement));
  KeepOneForm(dice, trial.tuned_);
  ASSIGN_OR_RETURN(trial.plain_,
                   CompileFor(trial.checkpoint_,
                              {.optimize = false, .kv = options.kv, .quantize = options.quantize}));
  return trial;
}

absl::StatusOr<std::unique_ptr<Engine>> Trial::Start(const Program& program,
                                                     const Checkpoint& weights,
                                                     RunOptions options) const {
  ASSIGN_OR_RETURN(WeightSources sources, FindWeights(program, weights));
  std::vector<std::unique_ptr<Device>> gpus;
  if (!program.gpus.empty()) gpus.push_back(gpu_->Share());
  options.context = program.max_context;
  return Engine::Create(program, std::move(sources), options, std::move(gpus), CompileCache(""));
}

absl::StatusOr<std::unique_ptr<Engine>> Trial::StartSimply(const Checkpoint& weights) const {
  return Start(tuned_, weights, {.threads = 1, .chunk = chunk_});
}

absl::StatusOr<std::unique_ptr<Engine>> Trial::StartRandomly(Dice& dice) const {
  RunOptions run = {.threads = dice.OneOf({1, 1, 2, 3, 5}),
                    .chunk = dice.OneOf<int64_t>({0, 0, dice.Between(1, 8), dice.Between(9, 70)})};
  if (!tuned_.expert_layers.empty()) {
    const ExpertLayer& layer = tuned_.expert_layers.front();
    if (dice.Chance(0.6)) run.expert_slots = dice.Between(layer.used, layer.experts);
    run.expert_policy = dice.OneOf({"lfu", "lru"});
    run.pilot = dice.OneOf({"auto", "off", "measure", "two-step", "hint"});
    if (!CheckLookAhead(tuned_, run).ok()) run.pilot = "auto";
  }
  std::cout << "schedule: --threads " << run.threads << " --chunk " << run.chunk
            << " --expert-slots " << run.expert_slots << " --expert-policy " << run.expert_policy
            << " --pilot " << run.pilot << '\n';
  return Start(tuned_, checkpoint_, run);
}

absl::StatusOr<Verification> Trial::Compare(Engine& tuned, std::span<const int32_t> tokens) const {
  ASSIGN_OR_RETURN(const auto plain, Start(plain_, checkpoint_, {.threads = 1, .chunk = chunk_}));
  return Verify(tuned, *plain, tokens);
}

}  // namespace lathe
