// Where a model comes from. Artifacts and checkpoints differ only behind this interface, so JIT and
// ahead-of-time share the rest of the way.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/loading/device_choice.h"
#include "api/loading/drafter_request.h"
#include "api/loading/model_text.h"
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

class ModelSource;

using SourceOpener = absl::StatusOr<std::shared_ptr<ModelSource>> (*)(std::string_view model,
                                                                      const LoadOptions& options);

// A drafter, which is a model of its own unless it is lookup or off.
struct DrafterSource {
  // Whether a weight that it names as the target does is the target's.
  bool borrows() const { return kind != DraftKind::kModel; }

  DraftKind kind = DraftKind::kOff;
  std::string why;
  std::shared_ptr<ModelSource> source;  // It must not outlive the target's.
  std::vector<int64_t> taps;            // What the target is to be compiled with.
};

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
  // An artifact with no code for the route is kUnimplemented. `taps` are as in DrafterSource; an
  // artifact has those of its drafter in any case.
  virtual absl::StatusOr<CompiledModel> Compile(const Route& route,
                                                std::span<const int64_t> taps) const = 0;
  // This one may run at the same time as the others.
  virtual absl::StatusOr<TextAssets> ReadAssets() const = 0;
  // The logits in a row.
  virtual absl::StatusOr<int64_t> ReadVocabulary() const = 0;
  // For a request that is neither off nor lookup. With `auto`, the result may be lookup.
  virtual absl::StatusOr<DrafterSource> FindDrafter(const DrafterRequest& request) const = 0;
  // Gives back the memory that only Compile needs.
  virtual void Shrink() const {}

  absl::StatusOr<ModelText> ReadText() const;

  // What RunOptions::draft comes to. `find` is FindDrafter, or does as that does.
  using DrafterFinder = absl::FunctionRef<absl::StatusOr<DrafterSource>(const DrafterRequest&)>;
  absl::StatusOr<DrafterSource> ChooseDrafter(DrafterFinder find) const;
  // Fails if `model` has another vocabulary.
  absl::StatusOr<DrafterSource> OpenDraftModel(const std::string& model, SourceOpener open) const;
  // Those of the options that hold for any drafter too.
  LoadOptions DrafterOptions() const;
  // Tells the user why `auto` does without a drafter that it found, and returns that line.
  std::string PassOver(DraftKind kind, const absl::Status& failure) const;

  // Each line is said once.
  void Notify(std::string_view line) const;
  // From now on, lines go to LoadOptions::on_later_notice.
  void FinishLoading() { options_.on_notice = options_.on_later_notice; }
  // Tells the user that what they asked for is not what they get: in strict mode, with an error.
  absl::Status FallBack(std::string_view line) const;
  absl::Status ReportFallbacks(std::span<const Decision> decisions) const;

  // Fails if writing `output` would replace one of the model's files.
  absl::Status RefuseToOverwrite(const std::filesystem::path& output) const;

  // kResourceExhausted if the model takes more of a GPU than its site allows. A checkpoint can be
  // split instead, so only an artifact's experts count as streamed without being asked to.
  absl::Status CheckMemory(const CompiledModel& model,
                           const CompiledModel* drafter = nullptr) const;

 private:
  std::filesystem::path path_;
  LoadOptions options_;
  mutable std::set<std::string> said_;
};

// `open` is for a draft model. Without it, that too must be an artifact.
absl::StatusOr<std::shared_ptr<ModelSource>> OpenArtifactSource(const std::filesystem::path& path,
                                                                const LoadOptions& options,
                                                                SourceOpener open = nullptr);

}  // namespace lathe
