// Where a model comes from. Artifacts and checkpoints differ only behind this interface, so JIT and
// ahead-of-time share the rest of the way.
#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "api/model_text.h"
#include "lathe/compiler.h"
#include "runtime/engine.h"

namespace lathe {

struct CompiledModel {
  Program program;
  WeightSources weights;  // Mapped, and not yet read.
  double compile_seconds = 0;
};

class ModelSource {
 public:
  ModelSource(std::filesystem::path path, LoadOptions options)
      : path_(std::move(path)), options_(std::move(options)) {}
  virtual ~ModelSource() = default;

  const std::filesystem::path& path() const { return path_; }
  const LoadOptions& options() const { return options_; }

  // These two may run at the same time.
  virtual absl::StatusOr<CompiledModel> Compile() const = 0;
  virtual absl::StatusOr<TextAssets> ReadAssets() const = 0;

  absl::StatusOr<ModelText> ReadText() const;

  // What a compiled model will take on this machine, with all the decisions so far. Fails if this
  // CPU cannot run it.
  absl::StatusOr<Footprint> Plan(const CompiledModel& compiled) const;

  void Notify(std::string_view line) const;
  // Tells the user that what they asked for is not what they get: in strict mode, with an error.
  absl::Status FallBack(std::string_view line) const;

  // Fails if writing `output` would replace one of the model's files.
  absl::Status RefuseToOverwrite(const std::filesystem::path& output) const;

 private:
  std::filesystem::path path_;
  LoadOptions options_;
};

absl::StatusOr<std::unique_ptr<ModelSource>> OpenArtifactSource(const std::filesystem::path& path,
                                                                const LoadOptions& options);

}  // namespace lathe
