#include "api/model_source.h"

#include <set>
#include <system_error>

#include "absl/strings/str_join.h"
#include "runtime/artifact.h"
#include "runtime/devices/cpu_features.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class ArtifactSource : public ModelSource {
 public:
  ArtifactSource(const fs::path& path, const LoadOptions& options, Artifact artifact)
      : ModelSource(path, options), artifact_(std::move(artifact)) {}

  absl::StatusOr<CompiledModel> Compile() const override {
    return CompiledModel{artifact_.program, artifact_.weights};
  }

  absl::StatusOr<TextAssets> ReadAssets() const override {
    absl::StatusOr<TextAssets> assets = ParseTextAssets(AsText(artifact_.text_assets.bytes));
    RETURN_IF_ERROR(WithContext(assets.status(), path()));
    return assets;
  }

 private:
  Artifact artifact_;
};

// The first option that asks for other code than the default, or null.
const char* ChangedOption(const CompileOptions& options) {
  if (NormalizeName(options.target) != "host") return "a target (--cpu, LATHE_CPU)";
  if (options.emulate) return "--emulate (LATHE_EMULATE)";
  if (!options.optimize) return "-O0 (LATHE_O0)";
  if (!options.kv.empty()) return "--kv (LATHE_KV)";
  if (!options.quantize.empty()) return "--quantize (LATHE_QUANTIZE)";
  return nullptr;
}

}  // namespace

absl::StatusOr<ModelText> ModelSource::ReadText() const {
  ASSIGN_OR_RETURN(TextAssets assets, ReadAssets());
  absl::StatusOr<ModelText> text = ModelText::Create(std::move(assets));
  RETURN_IF_ERROR(WithContext(text.status(), path_));
  return text;
}

absl::StatusOr<Footprint> ModelSource::Plan(const CompiledModel& compiled) const {
  const Program& program = compiled.program;
  if (const auto lacking = HostLacks(program.cpu_features); !lacking.empty()) {
    return absl::FailedPreconditionError(
        Cat("code for ", program.target, " needs ", absl::StrJoin(lacking, ", "),
            ", which this CPU lacks; ",
            compiled.weights.loaded ? "compile the model again with another --target"
                                    : "choose another --cpu",
            ", or with --emulate"));
  }
  ASSIGN_OR_RETURN(Footprint footprint, PlanFootprint(program, options_.run));
  std::vector<Decision>& decisions = footprint.decisions;
  decisions.insert(decisions.begin(), program.decisions.begin(), program.decisions.end());
  decisions.insert(decisions.begin(),
                   {"device", "cpu", Cat(HostCpuName(), " is the only device that lathe can use")});
  return footprint;
}

void ModelSource::Notify(std::string_view line) const {
  if (options_.on_notice) options_.on_notice(line);
}

absl::Status ModelSource::FallBack(std::string_view line) const {
  if (options_.strict) return absl::FailedPreconditionError(Cat(line, ", which --strict forbids"));
  Notify(line);
  return absl::OkStatus();
}

absl::Status ModelSource::RefuseToOverwrite(const fs::path& output) const {
  // Shards, parts, configs and tokenizers lie beside the path that names a model.
  const std::set<fs::path> kinds = {".gguf", ".safetensors", ".json", ".jinja", ".model"};
  std::error_code error;
  bool is_input = fs::equivalent(path_, output, error);
  const fs::path folder = fs::is_directory(path_, error) ? path_ : "." / path_.parent_path();
  for (fs::directory_iterator file(folder, error); file != end(file); file.increment(error)) {
    is_input |= kinds.contains(file->path().extension()) && fs::equivalent(*file, output, error);
  }
  if (!is_input) return absl::OkStatus();
  return Invalid(output, " is one of the model's files; choose another name for the output");
}

absl::StatusOr<std::unique_ptr<ModelSource>> OpenArtifactSource(const fs::path& path,
                                                                const LoadOptions& options) {
  if (std::error_code error; fs::is_directory(path, error)) {
    return Invalid(path, " is a folder and not an artifact; make one with `lathe compile`");
  }
  ASSIGN_OR_RETURN(Artifact artifact, OpenArtifact(path));
  if (const char* option = ChangedOption(options.compile)) {
    return Invalid(path, " is already compiled, so ", option,
                   " cannot change it; leave that out, or give it to `lathe compile` with the "
                   "original model");
  }
  return std::make_unique<ArtifactSource>(path, options, std::move(artifact));
}

}  // namespace lathe
