// Faults in the CPU's kernels, which no option of the command line can plant.
#include "runtime/verify/verify.h"

#include <gmock/gmock.h>

#include "api/compiler/checkpoint_source.h"
#include "tests/api/tiny_model.h"

namespace lathe {
namespace {

using Fault = std::function<void(Program&)>;

std::unique_ptr<Engine> Start(bool optimize, const Fault& plant) {
  const LoadOptions options = {.compile = {.optimize = optimize, .kv = "f16", .quantize = "q8_0"},
                               .run = {.threads = 1, .chunk = 64}};
  CompiledModel model = OpenSource(Folder(), options).value()->Compile({}, {}).value();
  if (plant) plant(model.program);
  return Engine::Create(model.program, model.weights, options.run).value();
}

Comparison Worst(const Fault& plant) {
  return Verify(*Start(true, plant), *Start(false, nullptr), RandomTokens(20)).value().worst;
}

TEST(Verify, FindsEachKernelThatSkipsHalfOfItsTasks) {
  EXPECT_TRUE(Worst(nullptr).agrees());
  const Program sound = Start(true, nullptr)->program();
  int planted = 0;
  for (size_t index = 0; index < sound.kernels.size(); ++index) {
    const Kernel& kernel = sound.kernels[index];
    // With one cached head and one sequence, attention's first task does all of its work.
    if (kernel.stages.back().units < 2 || kernel.name.starts_with("attention")) continue;
    const Comparison worst = Worst([&](Program& p) { p.kernels[index].stages.back().units /= 2; });
    EXPECT_FALSE(worst.agrees()) << kernel.name;
    EXPECT_EQ(worst.tuned.kernel, kernel.name);
    ++planted;
  }
  EXPECT_GE(planted, 8);
}

TEST(Verify, FindsAHeadThatChoosesAnotherToken) {
  const Comparison worst = Worst([](Program& program) {
    program.kernels[program.greedy.launches.back().kernel].stages.pop_back();
  });
  EXPECT_FALSE(worst.agrees());
  EXPECT_EQ(worst.phase, "greedy");
}

}  // namespace
}  // namespace lathe
