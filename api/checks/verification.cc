#include "api/checks/verification.h"

#include <algorithm>
#include <utility>

#include "api/compiler/checkpoint_source.h"
#include "api/model/model_state.h"
#include "support/status.h"

namespace lathe {
namespace {

// The prompt passes the first page of the cache, and fills no tile.
constexpr int64_t kDefaultTokens = 71;
// All that a step's launches write is held in memory, twice.
constexpr int64_t kDefaultChunk = 160;

// With no twin to fall back on, every tuned kernel runs, even one that its probe would reject.
class WithoutTwins : public ModelSource {
 public:
  explicit WithoutTwins(std::shared_ptr<ModelSource> source)
      : ModelSource(source->path(), source->options()), source_(std::move(source)) {}

  absl::StatusOr<CompiledModel> Compile(const Route& route,
                                        std::span<const int64_t> taps) const override {
    ASSIGN_OR_RETURN(CompiledModel model, source_->Compile(route, taps));
    for (Kernel& kernel : model.program.kernels) kernel.twin.clear();
    return model;
  }
  absl::StatusOr<TextAssets> ReadAssets() const override { return source_->ReadAssets(); }
  absl::StatusOr<int64_t> ReadVocabulary() const override { return source_->ReadVocabulary(); }
  absl::StatusOr<DrafterSource> FindDrafter(const DrafterRequest& request) const override {
    return source_->FindDrafter(request);
  }

 private:
  std::shared_ptr<ModelSource> source_;
};

// A dump lists the passes that made it, so --quantize need not be given again.
std::string QuantizedTo(const CompileOptions& options) {
  constexpr std::string_view kStep = "\"quantize-weights{format=";
  const size_t at = options.ir ? options.ir->find(kStep) : std::string::npos;
  if (at == std::string::npos) return options.quantize;
  const size_t start = at + kStep.size();
  return options.ir->substr(start, options.ir->find_first_of(" }", start) - start);
}

// Both sides hold the same weights and the same kind of cache, which an edited IR may have chosen.
LoadOptions PlainOptions(const LoadOptions& options, const Engine& tuned) {
  LoadOptions plain = {.compile = {.optimize = false, .quantize = QuantizedTo(options.compile)},
                       .run = {.threads = options.run.threads,
                               .context = tuned.footprint().context,
                               .chunk = options.run.chunk,
                               .device = "cpu"}};
  for (const CacheRegion& cache : tuned.program().caches) {
    if (cache.f16 || cache.int8) plain.compile.kv = cache.f16 ? "f16" : "q8";
  }
  return plain;
}

}  // namespace

absl::StatusOr<ModelVerification> VerifyModel(std::string_view model, LoadOptions options,
                                              std::vector<int32_t> tokens) {
  if (options.run.memory > 0) {
    return Invalid(
        "--memory cannot bound --verify, which holds two models and all that their launches write; "
        "leave it out");
  }
  if (options.run.chunk == 0) options.run.chunk = kDefaultChunk;
  ASSIGN_OR_RETURN(const auto source, OpenSource(model, options));
  if (source->compiled()) return ReadCheckpoint(*source).status();
  ASSIGN_OR_RETURN(const ModelState tuned,
                   ModelState::Start(std::make_shared<WithoutTwins>(source)));
  if (tokens.empty()) {
    for (int64_t i = 0; i < std::min(kDefaultTokens, tuned.info.context); ++i) {
      tokens.push_back(static_cast<int32_t>((1 + i * 7919) % tuned.engine->program().token_ids()));
    }
  }
  RETURN_IF_ERROR(tuned.CheckFits("--tokens", std::ssize(tokens)));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpoint(*source));
  auto plain_source = SourceOf(std::move(checkpoint), PlainOptions(options, *tuned.engine));
  ASSIGN_OR_RETURN(const ModelState plain, ModelState::Start(std::move(plain_source)));
  ASSIGN_OR_RETURN(Verification verification, Verify(*tuned.engine, *plain.engine, tokens));
  return ModelVerification{std::move(verification), std::ssize(tokens), tuned.outline.devices};
}

}  // namespace lathe
