// Runs artifacts with the runtime alone.
#include "api/loading/model_source.h"
#include "tools/cli/commands.h"
#include "tools/cli/out_of_memory.h"

int main(int argc, char** argv) {
  using namespace lathe::cli;
  ExitWhenOutOfMemory();
  const ModelOpener opener = {
      .open = [](std::string_view path,
                 const lathe::LoadOptions& options) { return OpenArtifactSource(path, options); },
      .compiles = false};
  const Tool tool = {
      .name = "lathe-run",
      .help = "Runs what `lathe compile` wrote: lathe-run ARTIFACT [PROMPT], or a command below.",
      .commands = {RunCommand(opener), ChatCommand(opener), ServeCommand(opener),
                   BenchCommand(opener), LogitsCommand(opener), EvalCommand(opener),
                   DevicesCommand()},
      .default_command = "run",
  };
  return Main(tool, argc, argv);
}
