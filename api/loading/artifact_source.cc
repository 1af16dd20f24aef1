// The ModelSource of an artifact, which picks a variant and the best of its targets for a route.
#include <algorithm>
#include <optional>
#include <system_error>
#include <tuple>

#include "api/loading/int6_report.h"
#include "api/loading/model_source.h"
#include "api/loading/precision.h"
#include "runtime/artifact.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// The route's device for each of the program's GPUs, if the route can run it. A phase whose device
// the user did not name may be on the CPU instead, but a route's GPU is not taken to stay idle.
std::optional<std::vector<Site>> Seat(const Program& program, const Route& route) {
  if (program.gpus.empty() != route.Gpus().empty()) return std::nullopt;
  std::vector<Site> gpus(program.gpus.size());
  const auto seat = [&](const Phase& phase, const Site& site) {
    const int64_t gpu = DeviceOf(program, phase) - 1;
    if (gpu < 0) return !site.named || !site.is_gpu();
    if (gpus[gpu].is_gpu()) return DeviceName(gpus[gpu].device) == DeviceName(site.device);
    gpus[gpu] = site;
    const auto offered = GpuTarget::Parse(site.device.target);
    const auto needed = GpuTarget::Parse(program.gpus[gpu]);
    return offered.ok() && needed.ok() && offered->Runs(*needed);
  };
  if (!seat(program.decode, route.decode) || !seat(program.prefill, route.prefill) ||
      !std::ranges::all_of(gpus, &Site::is_gpu)) {
    return std::nullopt;
  }
  return gpus;
}

// Greater for a program that this CPU can run, and then for one that uses more of the hardware.
auto Merit(const CompiledModel& model) {
  const Program& program = model.program;
  const GpuTarget gpu = program.gpus.empty() ? GpuTarget() : *GpuTarget::Parse(program.gpus[0]);
  return std::tuple(CheckHost(program, model.weights).ok(), gpu.has_matrix(), gpu.architecture,
                    gpu.integer_dot, program.cpu_features.size());
}

class ArtifactSource : public ModelSource {
 public:
  ArtifactSource(const fs::path& path, const LoadOptions& options, Artifact artifact,
                 SourceOpener open)
      : ModelSource(path, options), artifact_(std::move(artifact)), open_(open) {}

  bool compiled() const override { return true; }
  std::span<const Variant> variants() const override { return artifact_.variants; }

  bool Supports(Api api) const override {
    return Targets().find(ApiName(api)) != std::string::npos;
  }

  absl::StatusOr<CompiledModel> Compile(const Route& route,
                                        std::span<const int64_t> /*taps*/) const override {
    const auto seated = [&](const auto& target) { return Seat(target.program, route).has_value(); };
    if (!route.Gpus().empty() && std::ranges::none_of(artifact_.targets, seated)) {
      return NoCodeFor(route);
    }
    ASSIGN_OR_RETURN(const PrecisionChoice chosen, ChooseVariant(route.decode.device));
    std::optional<CompiledModel> best;
    for (const auto& [program, weights, variant] : artifact_.targets) {
      std::optional<std::vector<Site>> gpus = Seat(program, route);
      if (!gpus || variant != chosen.variant) continue;
      CompiledModel model = {program, weights, *std::move(gpus)};
      if (!best || Merit(model) > Merit(*best)) best = std::move(model);
    }
    if (!best) return NoCodeFor(route);
    const absl::Status fits = CheckMemory(*best);
    if (absl::IsResourceExhausted(fits)) {
      return absl::ResourceExhaustedError(
          Cat(fits.message(), "; an artifact is split only by `lathe compile --device-memory`"));
    }
    RETURN_IF_ERROR(fits);
    std::vector<Decision>& decisions = best->program.decisions;
    decisions.insert(decisions.begin(),
                     {"artifact", best->program.target,
                      Cat("the best that runs there of its targets: ", Targets())});
    decisions.insert(decisions.begin(), chosen.decisions.begin(), chosen.decisions.end());
    if (!variants().empty()) best->program.precision = variants()[chosen.variant].precision;
    return *std::move(best);
  }

  absl::StatusOr<TextAssets> ReadAssets() const override {
    absl::StatusOr<TextAssets> assets = ParseTextAssets(AsText(artifact_.text_assets.bytes));
    RETURN_IF_ERROR(WithContext(assets.status(), path()));
    return assets;
  }

  absl::StatusOr<int64_t> ReadVocabulary() const override {
    return artifact_.targets[0].program.vocabulary;
  }

  absl::StatusOr<DrafterSource> FindDrafter(const DrafterRequest& request) const override {
    const bool given = !request.path.empty();
    if (request.kind == DraftKind::kModel && given) return OpenDraftModel(request.path, open_);
    const std::string& stored = artifact_.drafter;
    if (given) {
      return Invalid(
          path(), " is already compiled, and this drafter must be compiled with its ", "model; ",
          stored == DraftName(request.kind) ? "drop the path to use the one that it holds, or "
                                            : "",
          "give it to `lathe compile` with the original model");
    }
    if (request.kind == DraftKind::kAuto && stored.empty()) {
      return DrafterSource{.kind = DraftKind::kNgram, .why = "the artifact holds no drafter"};
    }
    if (request.kind != DraftKind::kAuto && stored != DraftName(request.kind)) {
      return Invalid(path(), " holds ", stored.empty() ? "no drafter" : "the drafter " + stored,
                     "; give this --draft to `lathe compile` with the original model");
    }
    const absl::StatusOr<DrafterRequest> held = DrafterRequest::Parse(stored);
    if (!held.ok() || held->kind < DraftKind::kMtp) {
      return absl::FailedPreconditionError(Cat(path(), " holds an unknown kind of drafter, \"",
                                               stored, "\"; upgrade lathe, or pass --draft ngram"));
    }
    return DrafterSource{.kind = held->kind,
                         .why = "the artifact holds it",
                         .source = std::make_shared<ArtifactSource>(
                             path(), DrafterOptions(), Artifact{artifact_.drafter_targets}, open_)};
  }

 private:
  absl::StatusOr<PrecisionChoice> ChooseVariant(const DeviceInfo& device) const {
    if (variants().empty()) return PrecisionChoice();
    const RunOptions& run = options().run;
    const auto gate = [&](const Variant& variant) { return Int6Gate(run, device, variant.kernel); };
    absl::StatusOr<PrecisionChoice> choice = ChoosePrecision(run, device, variants(), gate);
    RETURN_IF_ERROR(WithContext(choice.status(), path()));
    return choice;
  }

  // Those of the first variant, which has them all.
  std::string Targets() const {
    std::string list;
    for (const Artifact::Target& target : artifact_.targets) {
      if (target.variant > 0) break;
      list += Cat(list.empty() ? "" : ", ", target.program.target);
    }
    return list;
  }

  absl::Status NoCodeFor(const Route& route) const {
    const Site& site = route.decode;
    const std::string prefill = DeviceName(route.prefill.device);
    const std::string decode = DeviceName(site.device);
    return absl::UnimplementedError(
        Cat(path(), " has code for ", Targets(), " and none for ", decode,
            prefill == decode ? Cat("; name another --device, or compile it with --target ",
                                    site.is_gpu() ? site.device.target : "host")
                              : Cat(" with prefill on ", prefill,
                                    "; compile it with this --device and --prefill-device")));
  }

  Artifact artifact_;
  SourceOpener open_;
};

// The first option that asks for other code than the default, or null.
const char* ChangedOption(const CompileOptions& options) {
  if (NormalizeName(options.target) != "host") return "a target (--cpu, LATHE_CPU)";
  if (options.emulate) return "--emulate (LATHE_EMULATE)";
  if (!options.optimize) return "-O0 (LATHE_O0)";
  if (!options.kv.empty()) return "--kv (LATHE_KV)";
  if (!options.quantize.empty()) return "--quantize (LATHE_QUANTIZE)";
  if (!options.calibrate.empty()) return "--calibrate (LATHE_CALIBRATE)";
  if (options.calibration_tokens != 0) return "--calibration-tokens (LATHE_CALIBRATION_TOKENS)";
  if (NormalizeName(options.prefill_mode) != "auto") return "--prefill-mode (LATHE_PREFILL_MODE)";
  if (NormalizeName(options.attention) != "auto") return "--attention (LATHE_ATTENTION)";
  if (NormalizeName(options.head) != "auto") return "--head (LATHE_HEAD)";
  if (options.cpu_experts) return "--cpu-experts (LATHE_CPU_EXPERTS)";
  if (!options.disabled_passes.empty()) return "--disable-pass (LATHE_DISABLE_PASS)";
  if (options.ir) return "--ir (LATHE_IR)";
  return nullptr;
}

}  // namespace

absl::StatusOr<std::shared_ptr<ModelSource>> OpenArtifactSource(const fs::path& path,
                                                                const LoadOptions& options,
                                                                SourceOpener open) {
  if (std::error_code error; fs::is_directory(path, error)) {
    return Invalid(path, " is a folder and not an artifact; make one with `lathe compile`");
  }
  ASSIGN_OR_RETURN(Artifact artifact, OpenArtifact(path));
  if (const char* option = ChangedOption(options.compile)) {
    return Invalid(path, " is already compiled, so ", option,
                   " cannot change it; leave that out, or give it to `lathe compile` with the "
                   "original model");
  }
  if (open == nullptr) {
    open = [](std::string_view other, const LoadOptions& with) {
      return OpenArtifactSource(other, with);
    };
  }
  return std::make_shared<ArtifactSource>(path, options, std::move(artifact), open);
}

}  // namespace lathe
