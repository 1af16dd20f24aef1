#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "api/compiler/checkpoint_source.h"
#include "api/loading/precision.h"
#include "lathe/compiler.h"
#include "runtime/artifact.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

class AheadOfTime : public ModelCommand {
 public:
  AheadOfTime() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    options.push_back(OutputOption("The .lathe file to write", output_));
    DeclareCodeOptions(options);
    DeclareTarget(options, /*repeatable=*/true);
    const auto precisions = [this](std::string_view text) {
      const std::vector<std::string> names = absl::StrSplit(std::string(text), ',');
      for (const std::string& name : names) {
        RETURN_IF_ERROR(Checked(load_.compile.precisions.emplace_back(), ParsePrecision)(name));
      }
      return absl::OkStatus();
    };
    options.push_back({"--precision", "LIST",
                       "The variants to store, of bf16, int4-sparse and int6-bridge", precisions,
                       "LATHE_PRECISION"});
    options.push_back(DraftOption("auto"));
    options.back().help = "The drafter to store: auto, off, mtp, dflash:PATH or model:PATH";
    DeclareContext(options);
    DeclareThreads(options);
  }

  absl::Status Check() const override {
    RETURN_IF_ERROR(VariantsToStore(load_.compile).status());
    return ModelCommand::Check();
  }

  absl::Status Run() override {
    RETURN_IF_ERROR(Compile(model_, output_, load_));
    const int64_t bytes = std::filesystem::file_size(output_);
    ASSIGN_OR_RETURN(const Artifact artifact, OpenArtifact(output_));
    const std::string& drafter = artifact.drafter;
    if (json) {
      Json result = {{"output", output_}, {"bytes", bytes}};
      if (!drafter.empty()) result["drafter"] = drafter;
      return PrintJson(result);
    }
    std::string line = Cat("wrote ", output_, " (", FormatBytes(bytes), ")",
                           drafter.empty() ? "" : ", with the drafter " + drafter);
    for (size_t next = 0; const auto& [program, weights, variant] : artifact.targets) {
      if (variant != next) continue;  // A variant's other targets say the same.
      ++next;
      const auto measured =
          std::ranges::find(program.decisions, std::string("calibration"), &Decision::what);
      if (measured == program.decisions.end()) continue;
      line +=
          Cat("; ", artifact.variants.empty() ? "" : artifact.variants[variant].precision + ": ",
              measured->choice);
    }
    Notify(line);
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
