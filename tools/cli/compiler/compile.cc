#include <nlohmann/json.hpp>

#include "api/checkpoint_source.h"
#include "lathe/compiler.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

class AheadOfTime : public ModelCommand {
 public:
  AheadOfTime() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    options.push_back({.names = "-o,--output",
                       .value = "FILE",
                       .help = "The .lathe file to write",
                       .parse = Path(output_),
                       .required = true});
    DeclareCodeOptions(options);
    DeclareTarget(options, /*repeatable=*/true);
    DeclareContext(options);
    DeclareThreads(options);
  }

  absl::Status Run() override {
    RETURN_IF_ERROR(Compile(model_, output_, load_));
    const int64_t bytes = std::filesystem::file_size(output_);
    if (json) return PrintJson({{"output", output_}, {"bytes", bytes}});
    Notify(Cat("wrote ", output_, " (", FormatBytes(bytes), ")"));
    return absl::OkStatus();
  }

 private:
  std::string output_;
};

}  // namespace

NamedCommand CompileCommand() {
  return {"compile", "Write one self-contained .lathe file", std::make_shared<AheadOfTime>()};
}

}  // namespace lathe::cli
