#include "api/checks/int6_measure.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "api/compiler/goal.h"
#include "frontends/tensors.h"
#include "runtime/devices/cuda/disassembler.h"
#include "runtime/devices/registry.h"
#include "runtime/profile.h"
#include "support/status.h"

namespace lathe {
namespace {

// One prefill matmul, of a middling model's size. An emulator gets just enough to judge the
// integers.
struct Size {
  int64_t rows;
  int64_t columns;
  int64_t width;
  int steps;
};
constexpr Size kOnHardware = {1024, 8192, 4096, 20};
constexpr Size kEmulated = {19, 96, 128, 1};

// Inputs and weights repeat after this many rows, which keeps the reference cheap. It is a prime,
// so no two tiles are alike.
constexpr int64_t kPeriod = 61;

// Their RMS is 64 and their largest 127, so that neither the norm nor int8 rounds them.
constexpr std::array<float, 16> kMagnitudes = {2,  3,  4,  10, 21, 23,  30,  35,
                                               42, 56, 66, 83, 95, 102, 103, 127};
constexpr float kRms = 64;

// A model with no layers, whose logits are whole numbers over kRms.
struct Subject {
  explicit Subject(const Size& size);

  Size size;
  Checkpoint model;
  std::vector<double> products;  // By token, and then by column; kPeriod of each.
};

Subject::Subject(const Size& size)
    : size(size),
      model{.path = "a made-up model",
            .config = {.family = "llama",
                       .vocabulary = size.columns,
                       .hidden_size = size.width,
                       .max_context = size.rows,
                       .norm_epsilon = 1e-20F}} {
  std::mt19937 random(1);
  std::vector<float> inputs(size.columns * size.width);
  for (auto run = inputs.begin(); run < inputs.begin() + kPeriod * size.width; run += 16) {
    std::ranges::transform(kMagnitudes, run, [&](float x) { return random() % 2 == 0 ? x : -x; });
    std::shuffle(run, run + 16, random);
  }

  const Format& format = *FindFormat("int6-bridge");
  const int64_t period = format.Bytes(kPeriod * size.width);
  const int scale = format.planes[format.scale.plane()].Position(0, 0) / 8;
  std::vector<std::byte> blocks(format.Bytes(size.columns * size.width));
  for (int64_t i = 0; i < std::ssize(blocks); ++i) {
    const int64_t at = i % format.block_bytes - scale;
    const auto one = static_cast<std::byte>(0x3C * at);  // A byte of the f16.
    blocks[i] = i >= period          ? blocks[i - period]
                : at == 0 || at == 1 ? one
                                     : static_cast<std::byte>(random());
  }

  const std::vector<float> codes = format.Decode(std::span(blocks).first(period));
  for (int64_t i = 0; i < kPeriod * kPeriod; ++i) {
    const float* x = &inputs[i / kPeriod * size.width];
    products.push_back(
        std::inner_product(x, x + size.width, &codes[i % kPeriod * size.width], 0.0));
  }
  const std::vector shape = {size.columns, size.width};
  model.tensors[kEmbeddingName] = {"inputs", shape, FindFormat("f32"), InMemory(std::move(inputs))};
  model.tensors["output.weight"] = {"weights", shape, &format, InMemory(std::move(blocks))};
  model.tensors["output_norm.weight"] = VectorTensor("norm", std::vector<float>(size.width, 1));
}

struct Outcome {
  bool exact = true;
  double tops = 0;
};

// Runs `stages` for the kernel, whatever its twin would say. The rate is that of the last stage
// alone, from its launch to the end of the wait, after a step to warm up.
absl::StatusOr<Outcome> Run(const Subject& subject, const DeviceInfo& device, Program program,
                            int64_t kernel, const std::vector<Stage>& stages) {
  for (Kernel& each : program.kernels) each.twin.clear();
  program.kernels[kernel].stages = stages;
  ASSIGN_OR_RETURN(WeightSources weights, FindWeights(program, subject.model));
  std::vector<std::unique_ptr<Device>> gpus;
  ASSIGN_OR_RETURN(gpus.emplace_back(), OpenGpu(device.api, device.index));
  const int64_t rows = subject.size.rows;
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Create(std::move(program), std::move(weights), {.chunk = rows},
                                  std::move(gpus), CompileCache("")));

  std::vector<int32_t> tokens(rows);
  for (int64_t i = 0; i < rows; ++i) tokens[i] = static_cast<int32_t>(i % kPeriod);
  const auto step = [&](const LogitsSink& sink) {
    return engine->Step({{{engine->NewSequence(), tokens, rows}}}, sink);
  };
  // A GPU's division and square root may be off by a few ulp, which cannot reach another integer.
  Outcome outcome;
  RETURN_IF_ERROR(step([&](size_t, int64_t row, std::span<const float> logits) {
    const double* expected = &subject.products[tokens[row] * kPeriod];
    for (size_t i = 0; i < logits.size(); ++i) {
      outcome.exact &= std::round(logits[i] * kRms) == expected[i % kPeriod];
    }
  }));
  Profile profile;
  engine->set_profile(&profile);
  for (int i = 0; i < subject.size.steps; ++i) {
    RETURN_IF_ERROR(step([](size_t, int64_t, std::span<const float>) {}));
  }
  engine->set_profile(nullptr);
  const KernelProfile& sums = profile.kernels[kernel];
  outcome.tops = sums.operations / sums.stages.back().seconds / 1e12;
  return outcome;
}

absl::Status FindImmaSp(const DeviceInfo& device, const Stage& stage) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> gpu, OpenGpu(device.api, device.index));
  ASSIGN_OR_RETURN(const std::string cubin, gpu->MachineCode(stage));
  ASSIGN_OR_RETURN(const std::string sass, cuda::Disassemble(cubin));
  if (sass.find("IMMA.SP") != std::string::npos) return absl::OkStatus();
  return absl::NotFoundError("the driver compiles the kernel to other instructions");
}

}  // namespace

absl::StatusOr<Int6Measurement> MeasureInt6(const DeviceInfo& device) {
  if (const auto target = GpuTarget::Parse(device.target);
      !target.ok() || !target->has_sparse_matrix()) {
    return absl::FailedPreconditionError(
        Cat(device.name, " has no sparse tensor cores, which CUDA has from sm_80 on"));
  }
  const Subject subject(device.emulated ? kEmulated : kOnHardware);
  ASSIGN_OR_RETURN(const Goal goal, Goal::ForRoute({{device}, {device}}, {.head = "logits"}));
  ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(subject.model));
  ASSIGN_OR_RETURN(const Program program, compilation.Compile());
  const int64_t index = program.prefill.launches.back().kernel;
  const Kernel& kernel = program.kernels[index];
  if (kernel.rivals.empty()) return absl::InternalError(kernel.name + " has no two-pass form");
  const std::vector<Stage>& two_pass = kernel.rivals[0].stages;

  ASSIGN_OR_RETURN(const Outcome two, Run(subject, device, program, index, two_pass));
  ASSIGN_OR_RETURN(const Outcome one, Run(subject, device, program, index, kernel.stages));
  const absl::Status seen = FindImmaSp(device, two_pass.back());
  Int6Measurement measurement = {.emulated = device.emulated,
                                 .exact = one.exact && two.exact,
                                 .imma_sp_seen = seen.ok(),
                                 .two_pass_tops = two.tops,
                                 .single_pass_tops = one.tops};
  if (!measurement.exact) {
    measurement.note = Cat("the ", two.exact ? kernel.form : kernel.rivals[0].form,
                           " kernel gives wrong integers", seen.ok() ? "" : "; ");
  }
  if (!seen.ok()) measurement.note += Cat("IMMA.SP was not seen: ", seen.message());
  return measurement;
}

}  // namespace lathe
