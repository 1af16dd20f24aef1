#include "api/calibration/calibrator.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "api/calibration/inputs.h"
#include "api/calibration/text.h"
#include "api/compiler/goal.h"
#include "api/quantization/stored_matrix.h"
#include "frontends/tensors.h"
#include "quantize/encoder.h"
#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/names.h"
#include "support/status.h"
#include "support/text_file.h"

namespace lathe {
namespace {

using quantize::Metric;
using Emphasis = MatmulInputs::Emphasis;

constexpr int64_t kWindowTokens = 256;
constexpr size_t kWindowsPerBatch = 2;
constexpr int64_t kMostHeldOutWindows = 8;
// Small models get more text and more probes, until tokens times weights come to these.
constexpr int64_t kTextWork = 14'000'000'000'000;
constexpr int64_t kProbeWork = 10'000'000'000'000;
constexpr int64_t kFewestTokens = 8192;
constexpr int64_t kMostTokens = 32768;
constexpr int64_t kTokensPerColumn = 32;  // More would hardly change the statistics.
constexpr int64_t kProbeWindows = 4;
constexpr int64_t kProbeWindowTokens = 48;
constexpr int64_t kMostProbes = 96;
// A budget tries each format on some rows. With few columns at a time, few tokens are enough.
constexpr int64_t kTrialWindows = 8;
constexpr int64_t kTrialRows = 128;
constexpr int64_t kTrialColumns = 512;

std::vector<Window> Spread(std::vector<Window> windows, int64_t count) {
  return TakeSpread(windows, count);
}

// Evenly spread rows, one after another.
std::vector<float> SampleRows(const StoredTensor& tensor, const GraphMatrix& matrix) {
  const int64_t rows = matrix.matrices * matrix.rows;
  const int64_t count = std::min(rows, kTrialRows);
  std::vector<float> values(count * matrix.width);
  for (int64_t i = 0; i < count; ++i) {
    // The remainder keeps them off one place in each head or expert.
    const int64_t row = i * rows / count + i % (rows / count);
    ReadRows(tensor, row, 1).read(0, &values[i * matrix.width]);
  }
  ReleaseTensor(tensor);
  return values;
}

// The metrics of one launch's matrices. With no inputs, nothing is known.
class Metrics {
 public:
  Metrics(const MatmulInputs* inputs, const GraphMatrix& like, ThreadPool& pool)
      : inputs_(inputs), like_(like), pool_(pool) {}

  // Of one matrix of each stack. It lasts until the next call.
  absl::StatusOr<const Metric*> Of(int64_t matrix) {
    if (inputs_ != nullptr && like_.matrices > 1 && inputs_->Suffice(matrix)) {
      ASSIGN_OR_RETURN(own_, inputs_->Own(matrix, pool_));
      return &*own_;
    }
    if (!common_ && inputs_ != nullptr && inputs_->shared()) {
      ASSIGN_OR_RETURN(common_, inputs_->Pooled(0, like_.width, pool_));
    }
    if (!common_) common_ = Metric::Plain(like_.width);
    return &*common_;
  }

 private:
  const MatmulInputs* inputs_;
  const GraphMatrix& like_;
  ThreadPool& pool_;
  std::optional<Metric> own_;
  std::optional<Metric> common_;
};

// The matrices have one width and one input, so each metric is made once for all of them.
absl::Status EncodeSiblings(std::span<const GraphMatrix* const> siblings, const Formats& formats,
                            const MatmulInputs* inputs, Checkpoint& checkpoint, ThreadPool& pool) {
  std::vector<std::vector<std::byte>> blocks(siblings.size());
  Metrics metrics(inputs, *siblings[0], pool);
  for (int64_t index = 0; index < siblings[0]->matrices; ++index) {
    RETURN_IF_ERROR(CheckCancelled());
    ASSIGN_OR_RETURN(const Metric* metric, metrics.Of(index));
    for (size_t i = 0; i < siblings.size(); ++i) {
      const auto& [name, matrices, rows, width, table] = *siblings[i];
      const Format& format = *formats.at(name);
      const int64_t bytes = format.Bytes(rows * width);
      blocks[i].resize(matrices * bytes);
      const auto damage =
          quantize::Encode(format, ReadRows(checkpoint.tensors.at(name), index * rows, rows),
                           *metric, std::span(blocks[i]).subspan(index * bytes, bytes), pool);
      RETURN_IF_ERROR(WithContext(damage.status(), checkpoint.path, ": tensor ", name));
    }
  }
  for (size_t i = 0; i < siblings.size(); ++i) {
    StoredTensor& tensor = checkpoint.tensors.at(siblings[i]->name);
    ReleaseTensor(tensor);
    tensor = WithValues(tensor, *formats.at(siblings[i]->name), InMemory(std::move(blocks[i])));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ThreadPool>> PoolFor(const ModelSource& source) {
  ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(source.options().run.threads));
  return ThreadPool::Create(threads.count);
}

}  // namespace

std::function<void(double done)> ProgressOf(const ModelSource& source, std::string step) {
  return [&source, step = std::move(step)](double done) {
    source.Notify(Cat(step, ": ", static_cast<int>(10 * done) * 10, "%"));  // Each is said once.
  };
}

Calibrator::Calibrator(const ModelSource& source, const Checkpoint& original,
                       std::vector<GraphMatrix> matrices, std::string goal)
    : source_(source), original_(original), matrices_(std::move(matrices)), goal_(std::move(goal)) {
  const ExpertsConfig& experts = original.config.experts;
  for (const GraphMatrix& matrix : matrices_) {
    const bool routed = matrix.matrices > 1 && matrix.matrices == experts.count;
    token_weights_ += (routed ? experts.used : matrix.matrices) * matrix.rows * matrix.width;
  }
}

int64_t Calibrator::tokens() const { return calibrated() ? CountTokens(text_.used) : 0; }
int64_t Calibrator::held_out_tokens() const { return CountTokens(text_.held_out); }

Checkpoint Calibrator::As(const char* format) const {
  Checkpoint checkpoint = original_;
  const Format* target = FindFormat(format);
  for (const GraphMatrix& matrix : matrices_) {
    StoredTensor& tensor = checkpoint.tensors.at(matrix.name);
    if (tensor.format != target) tensor = Rounded(tensor, *target);
  }
  return checkpoint;
}

absl::StatusOr<CompiledModel> Calibrator::Compile(const Checkpoint& checkpoint, bool f32) const {
  // Rounding inputs to int8 is fast and fine for statistics, but would drown a probe's noise.
  const Goal goal = {{.kv = "f32",
                      .prefill_mode = f32 ? "cpu-f32" : "auto",
                      .head = "logits",
                      .disabled_passes = {"fuse-prologues", "stream-experts"}}};
  CompiledModel model;
  ASSIGN_OR_RETURN(model.program, CompileOrReuse(source_, checkpoint, goal));
  ASSIGN_OR_RETURN(model.weights, FindWeights(model.program, checkpoint));
  return model;
}

absl::StatusOr<std::unique_ptr<Sweep>> Calibrator::Start(const Checkpoint& checkpoint, bool f32,
                                                         std::span<const Window> windows,
                                                         size_t windows_per_batch) const {
  ASSIGN_OR_RETURN(CompiledModel model, Compile(checkpoint, f32));
  ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(source_.options().run.threads));
  ASSIGN_OR_RETURN(std::unique_ptr<Sweep> sweep, Sweep::Create(std::move(model), threads.count));
  for (size_t i = 0; i < windows.size(); i += windows_per_batch) {
    RETURN_IF_ERROR(
        sweep->AddBatch(windows.subspan(i, std::min(windows_per_batch, windows.size() - i))));
  }
  return sweep;
}

absl::Status Calibrator::ChooseText(const std::string& calibrate) {
  const bool from_file = !calibrate.empty() && NormalizeName(calibrate) != "auto";
  int64_t tokens = source_.options().compile.calibration_tokens;
  if (tokens <= 0) {
    const int64_t widest = std::ranges::max(matrices_, {}, &GraphMatrix::width).width;
    // Writing a token costs more than all else that is done with it.
    const int64_t most = from_file ? kMostTokens : kMostTokens / 2;
    tokens = std::min(std::clamp(kTextWork / token_weights_, kFewestTokens, most),
                      kTokensPerColumn * widest);
  }
  int64_t length = std::min({kWindowTokens, original_.config.max_context, tokens});
  int64_t count = tokens / length;
  const auto held_out = [](int64_t windows, int64_t each) {
    return std::max(std::min(windows / 8, kMostHeldOutWindows), CeilDiv(kFewestHeldOut, each));
  };
  const int64_t used = count;
  count += held_out(count, length);
  if (calibrate.empty()) {
    count = kProbeWindows;
    length = std::min(kProbeWindowTokens, original_.config.max_context);
  }

  absl::StatusOr<ModelText> readable = source_.ReadText();
  if (!readable.ok() && !from_file) {
    RETURN_IF_ERROR(source_.FallBack(
        Cat("the model writes its text with no openings (", readable.status().message(), ")")));
    readable = ModelText();
  }
  ASSIGN_OR_RETURN(const ModelText model, std::move(readable));
  if (from_file) {
    const absl::StatusOr<std::string> text = ReadTextFile(calibrate);
    RETURN_IF_ERROR(WithContext(text.status(), "--calibrate"));
    if (text->find_first_not_of(" \t\r\n") == std::string::npos) {
      return Invalid("--calibrate: ", calibrate,
                     " is empty; give some pages of text, or --calibrate auto");
    }
    if (!model.tokenizer) {
      return Invalid("--calibrate: the model has no tokenizer to read ", calibrate,
                     " with; add its tokenizer.json, or use --calibrate auto");
    }
    absl::StatusOr<std::vector<Window>> windows = CutWindows(model, *text, count, length);
    RETURN_IF_ERROR(WithContext(windows.status(), "--calibrate: ", calibrate));
    text_.used = *std::move(windows);
  } else {
    ASSIGN_OR_RETURN(CompiledModel compiled, Compile(As("q8_0"), /*f32=*/false));
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine,
                     Engine::Create(std::move(compiled.program), std::move(compiled.weights),
                                    {.threads = source_.options().run.threads, .context = length}));
    ASSIGN_OR_RETURN(text_.used, WriteWindows(model, *engine, count, length,
                                              ProgressOf(source_, goal_ + ": writing text")));
  }
  if (calibrate.empty()) return absl::OkStatus();
  // A short text gives up no more than a quarter.
  const int64_t found = std::ssize(text_.used);
  const int64_t wanted = held_out(std::min(found, used), std::ssize(text_.used[0]));
  text_.held_out =
      TakeSpread(text_.used, std::max({std::min(wanted, found / 4), found - used, int64_t{1}}));
  return absl::OkStatus();
}

absl::Status Calibrator::EstimateUse(std::span<const GraphMatrix* const> matrices,
                                     const Sweep* sweep, bool multiplied,
                                     const Sensitivities& sensitivities, Estimates& estimates,
                                     ThreadPool& pool) const {
  RETURN_IF_ERROR(CheckCancelled());
  const int64_t width = matrices[0]->width;
  std::optional<MatmulInputs> inputs;
  if (sweep != nullptr) {
    ASSIGN_OR_RETURN(
        inputs, MatmulInputs::Of(*sweep, sweep->batches(), *matrices[0], Emphasis::kUsualTokens));
  }
  std::vector<std::vector<float>> samples;
  for (const GraphMatrix* matrix : matrices) {
    samples.push_back(SampleRows(original_.tensors.at(matrix->name), *matrix));
  }
  for (int64_t first = 0, columns = 0; first < width; first += columns) {
    columns = width - first < 2 * kTrialColumns ? width - first : kTrialColumns;
    ASSIGN_OR_RETURN(const Metric metric, inputs ? inputs->Pooled(first, columns, pool)
                                                 : absl::StatusOr<Metric>(Metric::Plain(columns)));
    for (size_t i = 0; i < matrices.size(); ++i) {
      const GraphMatrix& matrix = *matrices[i];
      const quantize::Matrix slice = {
          std::ssize(samples[i]) / width, columns, [&](int64_t row, float* values) {
            std::copy_n(&samples[i][row * width + first], columns, values);
          }};
      const double scale =
          sensitivities.at({matrix.name, multiplied}) * matrix.matrices * matrix.rows / slice.rows;
      for (auto& [format, kl] : estimates.at(matrix.name)) {
        const auto damage = quantize::EstimateDamage(*format, slice, metric, pool, slice.rows);
        RETURN_IF_ERROR(WithContext(damage.status(), original_.path, ": tensor ", matrix.name));
        kl += scale * *damage;
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Calibrator::Estimate(Estimates& estimates) const {
  std::vector<GraphMatrix> open = matrices_;
  std::erase_if(open, [&](const GraphMatrix& matrix) { return !estimates.contains(matrix.name); });
  Sensitivities sensitivities;
  {
    std::vector<Window> windows = Spread(text_.used, kProbeWindows);
    for (Window& window : windows) window.resize(std::min(std::ssize(window), kProbeWindowTokens));
    const int64_t probes =
        std::min(kMostProbes, kProbeWork / token_weights_ / CountTokens(windows));
    const Checkpoint floats = As("bf16");
    ASSIGN_OR_RETURN(const auto sweep, Start(floats, /*f32=*/true, windows, windows.size()));
    ASSIGN_OR_RETURN(sensitivities,
                     MeasureSensitivities(*sweep, floats, open, probes, calibrated(),
                                          ProgressOf(source_, goal_ + ": measuring sensitivity")));
  }

  const auto progress = ProgressOf(source_, goal_ + ": trying formats");
  if (calibrated()) {
    ASSIGN_OR_RETURN(const auto sweep, Start(As("q8_0"), /*f32=*/false,
                                             Spread(text_.used, kTrialWindows), kWindowsPerBatch));
    RETURN_IF_ERROR(sweep->Run([&](double done) {
      progress(done);
      const std::vector<const GraphMatrix*> ahead = MatricesAhead(*sweep, open);
      if (ahead.empty()) return absl::OkStatus();
      const bool multiplied = sweep->Multiplies();
      return EstimateUse(ahead, multiplied ? sweep.get() : nullptr, multiplied, sensitivities,
                         estimates, sweep->pool());
    }));
  } else {
    ASSIGN_OR_RETURN(const auto pool, PoolFor(source_));
    for (double done = 0; const auto& [use, sensitivity] : sensitivities) {
      progress(done++ / sensitivities.size());
      const GraphMatrix* matrix = &*std::ranges::find(open, use.name, &GraphMatrix::name);
      RETURN_IF_ERROR(
          EstimateUse({&matrix, 1}, nullptr, use.multiplied, sensitivities, estimates, *pool));
    }
  }
  progress(1);
  return absl::OkStatus();
}

absl::Status Calibrator::Encode(const Formats& formats, Checkpoint& result) const {
  std::vector<GraphMatrix> open = matrices_;
  const auto drop_finished = [&] {
    std::erase_if(open, [&](const GraphMatrix& matrix) {
      const auto format = formats.find(matrix.name);
      return format == formats.end() || format->second == result.tensors.at(matrix.name).format;
    });
  };
  drop_finished();
  const auto progress =
      ProgressOf(source_, goal_ + (calibrated() ? ": calibrating" : ": rounding"));
  if (calibrated() && !open.empty()) {
    ASSIGN_OR_RETURN(const auto sweep,
                     Start(As("q8_0"), /*f32=*/false, text_.used, kWindowsPerBatch));
    RETURN_IF_ERROR(sweep->Run([&](double done) -> absl::Status {
      progress(done);
      const std::vector<const GraphMatrix*> ahead = MatricesAhead(*sweep, open);
      if (ahead.empty() || !sweep->Multiplies()) return absl::OkStatus();
      ASSIGN_OR_RETURN(
          const MatmulInputs inputs,
          MatmulInputs::Of(*sweep, sweep->batches(), *ahead[0], Emphasis::kFirstTokens));
      RETURN_IF_ERROR(EncodeSiblings(ahead, formats, &inputs, result, sweep->pool()));
      drop_finished();
      return absl::OkStatus();
    }));
  }
  // With calibration, what is left is the tables that no matmul reads.
  ASSIGN_OR_RETURN(const auto pool, PoolFor(source_));
  for (double done = 0; const GraphMatrix& matrix : open) {
    if (!calibrated()) progress(done++ / open.size());
    RETURN_IF_ERROR(EncodeSiblings(std::array{&matrix}, formats, nullptr, result, *pool));
  }
  progress(1);
  return absl::OkStatus();
}

absl::StatusOr<double> Calibrator::Measure(const Checkpoint& result) const {
  source_.Notify(goal_ + ": measuring the result");
  const auto pass = [](double /*done*/) { return absl::OkStatus(); };
  ASSIGN_OR_RETURN(const auto reference, Start(original_, /*f32=*/true, text_.held_out, 1));
  RETURN_IF_ERROR(reference->Run(pass));
  ASSIGN_OR_RETURN(const auto quantized, Start(result, /*f32=*/false, text_.held_out, 1));
  RETURN_IF_ERROR(quantized->Run(pass));
  double total = 0;
  for (size_t batch = 0; batch < text_.held_out.size(); ++batch) {
    ASSIGN_OR_RETURN(const Activations expected, reference->Logits(batch));
    ASSIGN_OR_RETURN(const Activations actual, quantized->Logits(batch));
    ASSIGN_OR_RETURN(const double sum, SumOfKl(expected, actual, quantized->pool()));
    total += sum;
  }
  return total / held_out_tokens();
}

}  // namespace lathe
