#include "api/checkpoint_source.h"

#include <utility>

#include "api/stopwatch.h"
#include "frontends/hub/hub.h"
#include "runtime/artifact.h"
#include "runtime/compile_cache.h"
#include "support/status.h"

namespace lathe {
namespace {

class CheckpointSource : public ModelSource {
 public:
  using ModelSource::ModelSource;

  absl::StatusOr<CompiledModel> Compile() const override {
    ASSIGN_OR_RETURN(const ImportedModel model, ImportModel(*this));
    const Stopwatch watch;
    ASSIGN_OR_RETURN(Program program, CompileOrReuse(model.compilation));
    for (const Decision& decision : program.decisions) {
      if (!decision.fallback) continue;
      RETURN_IF_ERROR(FallBack(Cat(decision.choice, " (", decision.why, ")")));
    }
    WeightSources weights;
    for (const Weight& weight : program.weights) {
      const auto tensor = model.checkpoint->tensors.find(weight.source);
      if (tensor == model.checkpoint->tensors.end()) {
        return absl::InternalError(Cat(path(), " lacks ", weight.source,
                                       ", which its program needs; try `lathe cache clear`"));
      }
      weights.slices.push_back(tensor->second.data);
    }
    return CompiledModel{std::move(program), std::move(weights), watch.seconds()};
  }

  absl::StatusOr<TextAssets> ReadAssets() const override { return ReadTextAssets(path()); }

 private:
  absl::StatusOr<Program> CompileOrReuse(const Compilation& compilation) const {
    const CompileCache cache;
    const std::string key = compilation.CacheKey();
    if (std::optional<Program> cached = cache.Get(key)) return *std::move(cached);
    Notify("compiling");
    ASSIGN_OR_RETURN(Program program, compilation.Compile());
    if (const absl::Status stored = cache.Put(key, program); !stored.ok()) {
      Notify(Cat("going on without the compile cache: ", stored.message()));
    }
    return program;
  }
};

absl::StatusOr<std::unique_ptr<ModelSource>> Open(std::string_view model,
                                                  const LoadOptions& options, bool weights) {
  ASSIGN_OR_RETURN(const std::filesystem::path path,
                   ResolveModel(model, {.weights = weights, .progress = options.on_download}));
  // By name too, so that one whose first bytes are damaged is reported as an artifact.
  if (IsArtifact(path) || path.extension() == ".lathe") return OpenArtifactSource(path, options);
  return std::make_unique<CheckpointSource>(path, options);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ModelSource>> OpenSource(std::string_view model,
                                                        const LoadOptions& options) {
  return Open(model, options, /*weights=*/true);
}

absl::StatusOr<std::unique_ptr<ModelSource>> OpenTextSource(std::string_view model,
                                                            const LoadOptions& options) {
  return Open(model, options, /*weights=*/false);
}

absl::StatusOr<ImportedModel> ImportModel(const ModelSource& source) {
  if (IsArtifact(source.path())) {
    return Invalid(source.path(), " is already compiled and holds no IR; give the original model");
  }
  ASSIGN_OR_RETURN(Checkpoint opened, OpenCheckpoint(source.path()));
  auto checkpoint = std::make_unique<Checkpoint>(std::move(opened));
  ASSIGN_OR_RETURN(Compilation compilation,
                   Compilation::Import(*checkpoint, source.options().compile));
  for (const std::string& notice : checkpoint->notices) source.Notify(notice);
  return ImportedModel{std::move(checkpoint), std::move(compilation)};
}

}  // namespace lathe
