// Where a model comes from. Artifacts and checkpoints differ only behind this interface, so JIT and
// ahead-of-time share the rest of the way.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "api/device_choice.h"
#include "api/model_text.h"
#include "lathe/compiler.h"
#include "runtime/artifact.h"
#include "runtime/engine.h"

namespace lathe {

inline constexpr std::string_view kStrictForbids = ", which --strict forbids";

struct CompiledModel {
  Program program;
  WeightSources weights;   // Mapped, and not yet read.
  std::vector<Site> gpus;  // One for each of Program::gpus.
};

// What the sites allow, for Budget::gpus.
std::vector<Budget::Gpu> GpuBudgets(std::span<const Site> gpus);

// The GPU that has a share of the phase, as Kernel::device counts, or else 0.
int64_t DeviceOf(const Program& program, const Phase& phase);

class ModelSource {
 public:
  ModelSource(std::filesystem::path path, LoadOptions options)
      : path_(std::move(path)), options_(std::move(options)) {}
  virtual ~ModelSource() = default;

  const std::filesystem::path& path() const { return path_; }
  const LoadOptions& options() const { return options_; }

  virtual bool compiled() const { return false; }
  // The precisions that an artifact carries. With none, the model runs as it is stored.
  virtual std::span<const Variant> variants() const { return {}; }
  // Whether it can have code for any device of the API.
  virtual bool Supports(Api api) const { return true; }
  // These two may run at the same time. An artifact with no code for the route is kUnimplemented.
  virtual absl::StatusOr<CompiledModel> Compile(const Route& route) const = 0;
  virtual absl::StatusOr<TextAssets> ReadAssets() const = 0;
  // Gives back the memory that only Compile needs.
  virtual void Shrink() const {}

  absl::StatusOr<ModelText> ReadText() const;

  // Each line is said once.
  void Notify(std::string_view line) const;
  // From now on, lines go to LoadOptions::on_later_notice.
  void FinishLoading() { options_.on_notice = options_.on_later_notice; }
  // Tells the user that what they asked for is not what they get: in strict mode, with an error.
  absl::Status FallBack(std::string_view line) const;
  absl::Status ReportFallbacks(std::span<const Decision> decisions) const;

  // Fails if writing `output` would replace one of the model's files.
  absl::Status RefuseToOverwrite(const std::filesystem::path& output) const;

 protected:
  // kResourceExhausted if the model takes more of a GPU than its site allows. A checkpoint can be
  // split instead, so only an artifact's experts count as streamed without being asked to.
  absl::Status CheckMemory(const CompiledModel& model) const;

 private:
  std::filesystem::path path_;
  LoadOptions options_;
  mutable std::set<std::string> said_;
};

absl::StatusOr<std::shared_ptr<ModelSource>> OpenArtifactSource(const std::filesystem::path& path,
                                                                const LoadOptions& options);

}  // namespace lathe
