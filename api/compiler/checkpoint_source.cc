#include "api/compiler/checkpoint_source.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "api/compiler/goal.h"
#include "frontends/dflash.h"
#include "frontends/hub/hub.h"
#include "frontends/mtp.h"
#include "runtime/artifact.h"
#include "support/quantize_request.h"
#include "support/status.h"

namespace lathe {
namespace {

class CheckpointSource : public ModelSource {
 public:
  using ModelSource::ModelSource;

  // A model that fits is compiled with no limit, so that its program does not depend on free
  // memory.
  absl::StatusOr<CompiledModel> Compile(const Route& route,
                                        std::span<const int64_t> taps) const override {
    ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpoint(*this));
    checkpoint.taps.assign(taps.begin(), taps.end());
    ASSIGN_OR_RETURN(Goal goal, Goal::ForRoute(route, options().compile));
    CompiledModel model = {.gpus = route.Gpus()};
    ASSIGN_OR_RETURN(model.program, CompileOrReuse(*this, checkpoint, goal));
    if (const absl::Status fits = CheckMemory(model); absl::IsResourceExhausted(fits)) {
      goal.Limit(model.gpus, options().run, checkpoint);
      ASSIGN_OR_RETURN(model.program, CompileOrReuse(*this, checkpoint, goal));
      const Program& split = model.program;
      if (DeviceOf(split, split.decode) != goal.placement.decode ||
          DeviceOf(split, split.prefill) != goal.placement.prefill) {
        return absl::ResourceExhaustedError(Cat(fits.message(), ", of which no layer fits"));
      }
      RETURN_IF_ERROR(CheckMemory(model));  // Placement only estimates the buffers.
      const bool asked = std::ranges::all_of(model.gpus, [&](const Site& site) {
        return site.memory > 0 && site.memory == options().run.device_memory;
      });
      model.program.decisions.push_back(
          {"GPU memory", "the CPU takes what does not fit", Cat(fits.message()), !asked});
    }
    ASSIGN_OR_RETURN(model.weights, FindWeights(model.program, checkpoint));
    return model;
  }

  absl::StatusOr<TextAssets> ReadAssets() const override {
    return given && given->container.empty() ? TextAssets() : ReadTextAssets(path());
  }

  absl::StatusOr<int64_t> ReadVocabulary() const override {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadStoredCheckpoint(*this));
    return checkpoint.config.vocabulary;
  }

  absl::StatusOr<DrafterSource> FindDrafter(const DrafterRequest& request) const override {
    ASSIGN_OR_RETURN(const Checkpoint stored, ReadStoredCheckpoint(*this));
    // A refusal comes before the minutes that quantizing may take.
    ASSIGN_OR_RETURN(DrafterSource found, DrafterFor(*this, stored, request));
    just_read = stored;
    if (!found.source || !found.borrows() || options().compile.quantize.empty()) return found;
    ASSIGN_OR_RETURN(const Checkpoint smaller, ReadCheckpoint(*this));
    return DrafterFor(*this, smaller, request);
  }

  void Shrink() const override { ReleaseCompiler(); }

  std::optional<Checkpoint> given;  // In place of what the path holds.
  mutable std::optional<Checkpoint> quantized;
  mutable std::optional<Checkpoint> just_read;  // Spares the next reader the parsing.
};

absl::StatusOr<std::shared_ptr<ModelSource>> Open(std::string_view model,
                                                  const LoadOptions& options, bool weights) {
  ASSIGN_OR_RETURN(const std::filesystem::path path,
                   ResolveModel(model, {.weights = weights, .progress = options.on_download}));
  // By name too, so that one whose first bytes are damaged is reported as an artifact.
  if (IsArtifact(path) || path.extension() == ".lathe") {
    return OpenArtifactSource(path, options, OpenSource);
  }
  return std::make_shared<CheckpointSource>(path, options);
}

// The checkpoint of a drafter that reads the target's hidden states.
absl::StatusOr<Checkpoint> ReadHead(const ModelSource& source, const Checkpoint& target,
                                    const DrafterRequest& request) {
  const LoadOptions& options = source.options();
  if (options.compile.ir || target.equations) {
    return Invalid("it reads hidden states that only the model's own graph gives, and not ",
                   options.compile.ir ? "a dump (--ir)" : "one of the graph API",
                   "; use ngram or a draft model");
  }
  if (request.kind != DraftKind::kDFlash) return MtpCheckpoint(target);
  ASSIGN_OR_RETURN(const std::filesystem::path path,
                   ResolveModel(request.path, {.progress = options.on_download, .raw = true}));
  return OpenDFlash(path, target);
}

}  // namespace

absl::StatusOr<std::shared_ptr<ModelSource>> OpenSource(std::string_view model,
                                                        const LoadOptions& options) {
  return Open(model, options, /*weights=*/true);
}

absl::StatusOr<std::shared_ptr<ModelSource>> OpenTextSource(std::string_view model,
                                                            const LoadOptions& options) {
  return Open(model, options, /*weights=*/false);
}

std::shared_ptr<ModelSource> SourceOf(Checkpoint checkpoint, const LoadOptions& options) {
  const auto source = std::make_shared<CheckpointSource>(checkpoint.path, options);
  source->given = std::move(checkpoint);
  return source;
}

absl::StatusOr<Checkpoint> ReadStoredCheckpoint(const ModelSource& source, bool shapes_only) {
  if (source.compiled()) {
    return Invalid(source.path(), " is already compiled and holds no IR; give the original model");
  }
  const auto& files = static_cast<const CheckpointSource&>(source);
  if (files.given) return *files.given;
  if (files.just_read) return *std::exchange(files.just_read, std::nullopt);
  const bool alone = IsConfigAlone(source.path());
  if (alone && !shapes_only && std::filesystem::is_regular_file(source.path())) {
    return Invalid(source.path(), " is a config and has no weights; give the model's folder");
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   (alone && shapes_only ? OpenConfigAlone : OpenCheckpoint)(source.path()));
  for (const std::string& notice : checkpoint.notices) source.Notify(notice);
  return checkpoint;
}

absl::Status CheckCalibration(const CompileOptions& options) {
  if (!options.precisions.empty()) return absl::OkStatus();
  if (!options.calibrate.empty() && options.quantize.empty()) {
    return Invalid("--calibrate has nothing to do without --quantize; add that, or drop it");
  }
  if (options.calibration_tokens > 0 && options.calibrate.empty()) {
    return Invalid(
        "--calibration-tokens has nothing to do without --calibrate; add that, or drop it");
  }
  return absl::OkStatus();
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const ModelSource& source, bool shapes_only,
                                          const FileBytes& file_bytes) {
  ASSIGN_OR_RETURN(Checkpoint stored, ReadStoredCheckpoint(source, shapes_only));
  const CompileOptions& options = source.options().compile;
  RETURN_IF_ERROR(CheckCalibration(options));
  ASSIGN_OR_RETURN(const QuantizeRequest request, QuantizeRequest::Parse(options.quantize));
  const bool measures = request.budget() || (!request.format.empty() && !options.calibrate.empty());
  if (!measures || !stored.quantization.empty()) return stored;
  if (stored.assumed) {
    return Invalid(request.budget() ? "a budget" : "--calibrate", " runs the model, and ",
                   source.path(), " has no weights; give --quantize just a format");
  }
  if (source.options().run.memory > 0) {
    return Invalid(
        "--memory cannot bound ", request.budget() ? "--quantize with a size" : "--calibrate",
        ", which holds the whole model; do that with `lathe compile`, and run the artifact");
  }
  std::optional<Checkpoint>& quantized = static_cast<const CheckpointSource&>(source).quantized;
  if (!quantized) {
    // What would refuse the result does so before the minutes that it takes.
    const CompileOptions passes = {.quantize = options.quantize,
                                   .disabled_passes = options.disabled_passes};
    RETURN_IF_ERROR(Compilation::Import(stored, passes).status());
    if (options.ir && Compilation::Import(stored, {.ir = options.ir}).ok()) {
      return Invalid(options.ir_name, " reads the weights as they are stored, so a budget or ",
                     "--calibrate cannot apply; dump it again with these options");
    }
    ASSIGN_OR_RETURN(Quantized result,
                     Quantize(source, stored, {options.quantize, options.calibrate, file_bytes}));
    quantized = std::move(result.checkpoint);
  }
  return *quantized;
}

absl::StatusOr<DrafterSource> DrafterFor(const ModelSource& source, const Checkpoint& target,
                                         const DrafterRequest& request) {
  const bool automatic = request.kind == DraftKind::kAuto;
  const DraftKind kind = automatic ? DraftKind::kMtp : request.kind;
  if (automatic && !HasMtpHead(target)) {
    return DrafterSource{.kind = DraftKind::kNgram,
                         .why = "the checkpoint has no multi-token-prediction head"};
  }
  if (kind != DraftKind::kMtp && request.path.empty()) {
    return Invalid("only an artifact holds such a drafter; give its path, as ", DraftName(kind),
                   ":PATH");
  }
  if (kind == DraftKind::kModel) return source.OpenDraftModel(request.path, OpenSource);

  // It is rounded as the target is, so that they can share weights. What had to run the target has
  // been done to those already.
  LoadOptions options = source.DrafterOptions();
  const CompileOptions& code = source.options().compile;
  ASSIGN_OR_RETURN(const QuantizeRequest rounding, QuantizeRequest::Parse(code.quantize));
  if (target.quantization.empty()) options.compile.quantize = rounding.format;
  absl::StatusOr<Checkpoint> head = ReadHead(source, target, request);
  // Its tensors are checked now, while `auto` can still leave the target without taps.
  const absl::Status sound = head.ok() ? Compilation::Import(*head, {}).status() : head.status();
  if (automatic && !sound.ok()) {
    return DrafterSource{.kind = DraftKind::kNgram, .why = source.PassOver(kind, sound)};
  }
  RETURN_IF_ERROR(sound);
  return DrafterSource{.kind = kind,
                       .why = kind == DraftKind::kMtp
                                  ? "the checkpoint has a multi-token-prediction head"
                                  : Cat("from ", request.path),
                       .source = SourceOf(*head, options),
                       .taps = head->target_taps};
}

}  // namespace lathe
