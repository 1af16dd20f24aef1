#include "api/compiler/compiler.h"

#include <algorithm>
#include <map>
#include <utility>

#include "api/compiler/checkpoint_source.h"
#include "api/compiler/goal.h"
#include "api/loading/int6_report.h"
#include "api/loading/precision.h"
#include "api/model/model_state.h"
#include "api/quantization/quantization.h"
#include "api/quantization/stored_matrix.h"
#include "runtime/artifact.h"
#include "runtime/devices/cpu_features.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

// The checkpoint as an artifact stores it: each tensor in the form of its first weight.
Checkpoint AsPacked(Checkpoint checkpoint, const Program& first) {
  for (int64_t i = std::ssize(first.weights); i-- > 0;) {
    StoredTensor& tensor = checkpoint.tensors.at(first.weights[i].source);
    tensor.format = FindFormat(first.weights[i].format);
    tensor.panel = first.weights[i].panel;
  }
  return checkpoint;
}

Checkpoint WithTaps(Checkpoint checkpoint, const DrafterSource& drafter) {
  checkpoint.taps = drafter.taps;
  return checkpoint;
}

absl::StatusOr<std::vector<Program>> CompilePrograms(const ModelSource& source,
                                                     const Checkpoint& checkpoint,
                                                     std::span<const std::string> targets) {
  std::vector<Program> programs;
  for (const std::string& target : targets) {
    const Checkpoint from = programs.empty() ? checkpoint : AsPacked(checkpoint, programs[0]);
    ASSIGN_OR_RETURN(Goal goal, Goal::ForTarget(target, source.options(), from));
    if (!programs.empty()) goal.options.quantize.clear();  // The first program has done that.
    ASSIGN_OR_RETURN(programs.emplace_back(), CompileOrReuse(source, from, goal));
  }
  return programs;
}

absl::StatusOr<ArtifactPart> CompilePart(const ModelSource& source, const Checkpoint& checkpoint,
                                         std::span<const std::string> targets) {
  ArtifactPart part;
  ASSIGN_OR_RETURN(part.programs, CompilePrograms(source, checkpoint, targets));
  for (const Program& program : part.programs) {
    RETURN_IF_ERROR(source.ReportFallbacks(program.decisions));
  }
  ASSIGN_OR_RETURN(part.weights, FindWeights(part.programs[0], checkpoint));
  for (const Weight& weight : part.programs[0].weights) {
    const StoredTensor& tensor = checkpoint.tensors.at(weight.source);
    const Format* format = FindFormat(weight.format);
    if (!IsRoundedAtLoad(tensor, *format)) continue;
    RETURN_IF_ERROR(
        WithContext(CheckRounding(tensor, *format), checkpoint.path, ": tensor ", weight.source));
  }
  // Emulation keeps a target's layouts, so its load kernels stand in for another architecture's.
  if (ArchitectureOf(part.programs[0].cpu_features) != HostArchitecture()) {
    ASSIGN_OR_RETURN(Goal goal, Goal::ForTarget(targets[0], source.options(), checkpoint));
    goal.options.emulate = true;
    ASSIGN_OR_RETURN(part.packer, CompileOrReuse(source, checkpoint, goal));
  }
  return part;
}

// The ladder takes a pruned variant only on CUDA, so it needs code for no other target.
absl::StatusOr<std::vector<std::string>> CudaTargets(const ModelSource& source,
                                                     const Checkpoint& checkpoint,
                                                     std::span<const std::string> targets) {
  std::vector<std::string> cuda;
  for (const std::string& target : targets) {
    ASSIGN_OR_RETURN(const Goal goal, Goal::ForTarget(target, source.options(), checkpoint));
    const Placement& placement = goal.placement;
    if (placement.decode > 0 && placement.gpus[0].target.api == Api::kCuda) cuda.push_back(target);
  }
  return cuda;
}

// `precisions` come from VariantsToStore. It adds to `targets` any that they need.
absl::StatusOr<std::vector<ArtifactPart>> CompileVariants(const ModelSource& source,
                                                          const Checkpoint& original,
                                                          const DrafterSource& drafter,
                                                          std::span<const std::string> precisions,
                                                          std::vector<std::string>& targets) {
  ASSIGN_OR_RETURN(std::vector<std::string> cuda, CudaTargets(source, original, targets));
  const bool chose_targets = targets.size() > 1 || NormalizeName(targets[0]) != "host";
  if (precisions.front() != kBf16 && chose_targets && cuda.size() < targets.size()) {
    return Invalid(
        "only a CUDA device takes a pruned variant, so the other targets would have "
        "nothing to run; add bf16 to --precision");
  }
  if (precisions.back() != kBf16 && cuda.empty()) {
    targets.push_back(cuda.emplace_back("cuda:sm_80"));  // The first with sparse tensor cores.
    source.Notify(Cat("adding --target ", cuda[0], ", as only CUDA takes a pruned variant"));
  }
  QuantizeJob job = {.calibrate = source.options().compile.calibrate};
  if (job.calibrate.empty()) job.calibrate = "auto";
  std::vector<ArtifactPart> parts;
  for (const std::string& precision : precisions) {
    if (precision == kBf16) {
      ASSIGN_OR_RETURN(parts.emplace_back(),
                       CompilePart(source, WithTaps(original, drafter), targets));
      parts.back().variant = Variant{precision, 0.0};
      const std::string& format = parts.back().programs[0].precision;
      if (IsFullPrecision(format)) continue;
      RETURN_IF_ERROR(source.FallBack(
          Cat("the bf16 variant holds the model's own weights, which are only ", format)));
      continue;
    }
    job.quantize = precision;
    ASSIGN_OR_RETURN(const Quantized pruned, Quantize(source, original, job));
    job.text = pruned.text;
    ASSIGN_OR_RETURN(parts.emplace_back(),
                     CompilePart(source, WithTaps(pruned.checkpoint, drafter), cuda));
    parts.back().variant =
        Variant{precision, pruned.kl, std::string(precision == kInt6Bridge ? kInt6Kernel : "")};
  }
  return parts;
}

// Adds the drafter's part after the model's, if it has a program. Without `weights`, the part is
// good only for its size.
absl::Status AddDrafter(const DrafterSource& drafter, std::span<const std::string> targets,
                        bool weights, std::vector<ArtifactPart>& parts) {
  if (!drafter.source) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(*drafter.source));
  ArtifactPart part;
  if (weights) {
    ASSIGN_OR_RETURN(part, CompilePart(*drafter.source, checkpoint, targets));
  } else {
    ASSIGN_OR_RETURN(part.programs, CompilePrograms(*drafter.source, checkpoint, targets));
  }
  part.drafter = DraftName(drafter.kind);
  if (drafter.borrows()) {
    part.weights.borrowed = CommonWeights(part.programs[0], parts[0].programs[0]);
  }
  parts.push_back(std::move(part));
  return absl::OkStatus();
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
  return LoadSource(source);
}

absl::StatusOr<Model> LoadSource(const std::shared_ptr<ModelSource>& source) {
  if (!source->options().compile.precisions.empty()) {
    return Invalid("only Compile stores `precisions`; RunOptions::precision picks one of them");
  }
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
  if (source->compiled()) return ReadCheckpoint(*source).status();
  ASSIGN_OR_RETURN(const std::vector<std::string> precisions, VariantsToStore(options.compile));
  std::vector<std::string> targets = options.compile.more_targets;
  targets.insert(targets.begin(), options.compile.target);

  ASSIGN_OR_RETURN(TextAssets assets, source->ReadAssets());
  const std::string text = SerializeTextAssets(assets);
  // A tokenizer that cannot be built must fail here, and not where the artifact is run.
  RETURN_IF_ERROR(WithContext(ModelText::Create(std::move(assets)).status(), source->path()));

  // Its shared weights follow the form of the target's.
  const auto drafter_for = [&](const Checkpoint& target) {
    return source->ChooseDrafter(
        [&](const DrafterRequest& request) { return DrafterFor(*source, target, request); });
  };
  // A refusal comes before the minutes that quantizing may take.
  ASSIGN_OR_RETURN(const Checkpoint stored, ReadStoredCheckpoint(*source));
  ASSIGN_OR_RETURN(DrafterSource drafter, drafter_for(stored));
  if (drafter.source) RETURN_IF_ERROR(drafter.source->RefuseToOverwrite(artifact));

  const auto file_bytes = [&](const Checkpoint& trial) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const DrafterSource with, drafter_for(trial));
    std::vector<ArtifactPart> parts(1);
    ASSIGN_OR_RETURN(parts[0].programs, CompilePrograms(*source, WithTaps(trial, with), targets));
    RETURN_IF_ERROR(AddDrafter(with, targets, /*weights=*/false, parts));
    return ArtifactBytes(parts, text);
  };
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   ReadCheckpoint(*source, /*shapes_only=*/false, file_bytes));
  if (!checkpoint.quantization.empty()) {
    ASSIGN_OR_RETURN(drafter, drafter_for(checkpoint));
  }
  std::vector<ArtifactPart> parts;
  if (precisions.empty()) {
    ASSIGN_OR_RETURN(parts.emplace_back(),
                     CompilePart(*source, WithTaps(checkpoint, drafter), targets));
  } else {
    ASSIGN_OR_RETURN(parts, CompileVariants(*source, checkpoint, drafter, precisions, targets));
  }
  RETURN_IF_ERROR(
      WithContext(AddDrafter(drafter, targets, /*weights=*/true, parts), "the drafter (--draft)"));
  return WriteArtifact(artifact, parts, text, options.run.threads);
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
