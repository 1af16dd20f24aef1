// What the commands that take a MODEL share.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/loading/model_source.h"
#include "tools/cli/command.h"
#include "tools/cli/llama_flags.h"

namespace lathe::cli {

// All that differs between `lathe` and `lathe-run`.
struct ModelOpener {
  SourceOpener open;
  bool compiles = true;
};

// `devices` takes this one too.
Option MinTopsOption(double& target);
Option OutputOption(std::string help, std::string& target);

class ModelCommand : public Command {
 public:
  explicit ModelCommand(ModelOpener opener);

  absl::Status Check() const override;
  absl::Status ReadInputs() override;

 protected:
  void DeclareModel(Options& options);
  void DeclareCodeOptions(Options& options);
  // The parts of those that `quantize` needs.
  void DeclareQuantization(Options& options);
  void DeclareStrict(Options& options);
  // For commands that do not run the code. It goes after the code options.
  void DeclareTarget(Options& options, bool repeatable);
  void DeclareContext(Options& options);
  void DeclareThreads(Options& options);
  // The code options, and those of running.
  void DeclareRunOptions(Options& options);
  // Only for commands that generate, or say what that takes. The others load no drafter.
  Option DraftOption(std::string usual);
  Option DraftTokensOption();

  absl::StatusOr<std::shared_ptr<ModelSource>> Open() const { return Open(model_, load_); }
  absl::StatusOr<std::shared_ptr<ModelSource>> Open(std::string_view model,
                                                    const LoadOptions& options) const {
    return opener_.open(model, options);
  }

  std::string model_;
  LoadOptions load_;

 private:
  void DeclareStreaming(Options& options);

  ModelOpener opener_;
  LlamaFlags llama_;
  bool has_target_ = false;
  bool has_draft_ = false;
  std::string ir_path_;
};

}  // namespace lathe::cli
