#include "lathe/compiler.h"

#include <map>
#include <optional>
#include <utility>

#include "api/checkpoint_source.h"
#include "api/model_state.h"
#include "runtime/artifact.h"
#include "runtime/devices/cpu_features.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

// The checkpoint as an artifact stores it: each tensor in the form of its first weight.
Checkpoint AsStored(Checkpoint checkpoint, const Program& first) {
  for (int64_t i = std::ssize(first.weights); i-- > 0;) {
    StoredTensor& tensor = checkpoint.tensors.at(first.weights[i].source);
    tensor.format = FindFormat(first.weights[i].format);
    tensor.panel = first.weights[i].panel;
  }
  return checkpoint;
}

// The target whose code a stage shows, if the user has asked for no GPU.
std::string TargetForStage(const std::string& stage, const std::string& otherwise) {
  const std::map<std::string, std::string> targets = {
      {"simt", "cuda:sm_80"}, {"ptx", "cuda:sm_80"}, {"spirv", "vulkan:dot"}, {"msl", "metal"}};
  return targets.contains(stage) ? targets.at(stage) : otherwise;
}

}  // namespace

absl::StatusOr<Model> Load(std::string_view model, const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  return ModelState::Load(source);
}

absl::Status Compile(std::string_view model, const std::filesystem::path& artifact,
                     const LoadOptions& options) {
  // A trial, so that a bad path fails before any download.
  RETURN_IF_ERROR(AtomicFile::Create(artifact).status());
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  return CompileSource(source, artifact);
}

absl::Status CompileSource(const std::shared_ptr<ModelSource>& source,
                           const std::filesystem::path& artifact) {
  const LoadOptions& options = source->options();
  RETURN_IF_ERROR(source->RefuseToOverwrite(artifact));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(*source));

  std::vector<Program> programs;
  const auto add = [&](const std::string& target, const Checkpoint& from) -> absl::Status {
    ASSIGN_OR_RETURN(Goal goal, Goal::ForTarget(target, options, from));
    if (!programs.empty()) goal.options.quantize.clear();  // The first program has done that.
    ASSIGN_OR_RETURN(programs.emplace_back(), CompileOrReuse(*source, from, goal));
    return source->ReportFallbacks(programs.back().decisions);
  };
  RETURN_IF_ERROR(add(options.compile.target, checkpoint));
  ASSIGN_OR_RETURN(const WeightSources weights, FindWeights(programs[0], checkpoint));
  for (const std::string& target : options.compile.more_targets) {
    RETURN_IF_ERROR(add(target, AsStored(checkpoint, programs[0])));
  }

  // Emulation keeps a target's layouts, so its load kernels stand in for another architecture's.
  std::optional<Program> packer;
  if (ArchitectureOf(programs[0].cpu_features) != HostArchitecture()) {
    ASSIGN_OR_RETURN(Goal goal, Goal::ForTarget(options.compile.target, options, checkpoint));
    goal.options.emulate = true;
    ASSIGN_OR_RETURN(packer, CompileOrReuse(*source, checkpoint, goal));
  }

  ASSIGN_OR_RETURN(TextAssets assets, source->ReadAssets());
  const std::string text = SerializeTextAssets(assets);
  // A tokenizer that cannot be built must fail here, and not where the artifact is run.
  RETURN_IF_ERROR(WithContext(ModelText::Create(std::move(assets)).status(), source->path()));
  return WriteArtifact(artifact, programs, weights, text, options.run.threads,
                       packer ? &*packer : nullptr);
}

absl::StatusOr<std::string> PrintIr(std::string_view model, std::string_view stage,
                                    const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  return PrintSource(source, stage);
}

absl::StatusOr<std::string> PrintSource(const std::shared_ptr<ModelSource>& source,
                                        std::string_view stage, const View& view) {
  const LoadOptions& options = source->options();
  const std::string level = NormalizeName(stage);
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(*source, /*shapes_only=*/true));
  ASSIGN_OR_RETURN(Goal goal, Goal::ForTarget(options.compile.target, options, checkpoint));
  if (goal.placement.gpus.empty()) {
    const std::string target = TargetForStage(level, options.compile.target);
    ASSIGN_OR_RETURN(goal, Goal::ForTarget(target, options, checkpoint));
  }
  if (options.strict) {  // Only a whole compilation finds every fallback.
    ASSIGN_OR_RETURN(const Program program, CompileOrReuse(*source, checkpoint, goal));
    RETURN_IF_ERROR(source->ReportFallbacks(program.decisions));
  }
  ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(checkpoint));
  return compilation.Print(level, view);
}

}  // namespace lathe
