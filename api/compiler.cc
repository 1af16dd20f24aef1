#include "lathe/compiler.h"

#include <utility>

#include "api/checkpoint_source.h"
#include "api/model_state.h"
#include "runtime/artifact.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<Model> Load(std::string_view model, const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  return ModelState::Load(*source);
}

absl::Status Compile(std::string_view model, const std::filesystem::path& artifact,
                     const LoadOptions& options) {
  // A trial, so that a bad path fails before any download.
  RETURN_IF_ERROR(AtomicFile::Create(artifact).status());
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  RETURN_IF_ERROR(source->RefuseToOverwrite(artifact));
  if (IsArtifact(source->path())) {
    return Invalid(source->path(), " is already compiled; give the original model");
  }
  ASSIGN_OR_RETURN(const CompiledModel compiled, source->Compile());
  ASSIGN_OR_RETURN(TextAssets assets, source->ReadAssets());
  const std::string text = SerializeTextAssets(assets);
  // A tokenizer that cannot be built must fail here, and not where the artifact is run.
  RETURN_IF_ERROR(WithContext(ModelText::Create(std::move(assets)).status(), source->path()));
  return WriteArtifact(artifact, compiled.program, compiled.weights, text, options.run.threads);
}

absl::StatusOr<std::string> PrintIr(std::string_view model, std::string_view stage,
                                    const LoadOptions& options) {
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  ASSIGN_OR_RETURN(const ImportedModel imported, ImportModel(*source));
  // Only a whole compilation finds every fallback.
  if (options.strict) RETURN_IF_ERROR(source->Compile().status());
  return imported.compilation.Print(NormalizeName(stage));
}

}  // namespace lathe
