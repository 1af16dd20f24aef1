#include "api/checks/device_check.h"
#include "api/checks/int6_measure.h"
#include "api/compiler/checkpoint_source.h"
#include "llvm/Support/ErrorHandling.h"
#include "tools/cli/commands.h"
#include "tools/cli/out_of_memory.h"

int main(int argc, char** argv) {
  using namespace lathe::cli;
  ExitWhenOutOfMemory();
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { ExitOutOfMemory(); });
  const ModelOpener opener = {lathe::OpenSource};
  const Tool tool = {
      .name = "lathe",
      .help = "Compiles a language model for this machine, and runs it.",
      .commands = {RunCommand(opener), ChatCommand(opener), ServeCommand(opener), CompileCommand(),
                   QuantizeCommand(), InspectCommand(), ExplainCommand(), BenchCommand(opener),
                   LogitsCommand(opener), EvalCommand(opener), TokenizeCommand(),
                   DevicesCommand({lathe::CheckDevice, lathe::MeasureInt6}), CacheCommand()},
  };
  return Main(tool, argc, argv);
}
