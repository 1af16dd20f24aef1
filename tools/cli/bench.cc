#include "tools/cli/bench.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_split.h"
#include "api/model/model_state.h"
#include "runtime/devices/os.h"
#include "support/parsers.h"
#include "support/stopwatch.h"
#include "tools/cli/bench_results.h"
#include "tools/cli/ceilings.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/drafts.h"
#include "tools/cli/median.h"

namespace lathe::cli {
namespace {

// Some steps of made-up tokens.
struct Workload {
  std::string name;
  int64_t steps = 1;
  int64_t rows = 1;    // In each step,
  int64_t wanted = 1;  // of which the last so many want logits.
  bool generated = false;
};

// What a token at that position needs of the caches. A state is read, and the next one written.
double CacheBytes(const Program& program, double position) {
  double bytes = 0;
  for (const CacheRegion& cache : program.caches) {
    const double seen = cache.window > 0 ? std::min<double>(position, cache.window) : position;
    bytes += cache.bytes * (cache.pool == Pool::kState ? 2 : seen / kPagePositions);
  }
  return bytes;
}

class Bench : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    const auto rows = [this](std::string_view list) {
      rows_.clear();
      const std::vector<std::string> counts = absl::StrSplit(std::string(list), ',');
      for (const std::string& count : counts) {
        RETURN_IF_ERROR(Number(rows_.emplace_back(), 1)(count));
      }
      return absl::OkStatus();
    };
    DeclareModel(options);
    options.insert(
        options.end(),
        {{"-p,--prompt-tokens", "N", "Prompt tokens (512); 0 skips prefill", Number(prompt_, 0)},
         {"-n,--generate", "N", "Generated tokens (64); 0 skips decode", Number(generated_, 0)},
         {"-d,--depth", "N", "Tokens already in the cache (0)", Number(depth_, 0)},
         {"-r,--repeats", "N", "Runs to take the median of (3)", Number(repeats_, 1)},
         {"--rows", "N,N", "Also time steps of so many rows that all want logits", rows},
         {"--profile", "", "Give each kernel's time, work and share of its ceiling",
          Switch(profile_)},
         {"--trace", "FILE", "Write every step and launch as a trace that Perfetto opens",
          Path(trace_)}});
    DeclareRunOptions(options);
    Option draft = DraftOption("off");
    draft.help = "Also time decode with a drafter, as `run` names it, or with a perfect one";
    draft.parse = [this, usual = draft.parse](std::string_view text) {
      const bool perfect = NormalizeName(text) == kPerfectDrafter;
      if (perfect_ != perfect && load_.run.draft != "off")
        return TwoDrafters(perfect_ ? kPerfectDrafter : load_.run.draft, text);
      perfect_ = perfect;
      return usual(perfect ? "ngram" : text);  // Lookup keeps its place, and loads nothing.
    };
    options.insert(options.end(), {draft, DraftTokensOption()});
  }

  absl::Status Check() const override {
    if (drafts() && generated_ == 0)
      return Invalid("--draft has nothing to do with -n 0; drop one");
    return ModelCommand::Check();
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const BenchResults results, Measure());
    if (!trace_.empty()) {
      RETURN_IF_ERROR(WithContext(results.trace.Write(trace_, results.devices), "--trace"));
      if (results.trace.dropped() > 0) {
        Notify(Cat("the trace holds only the start of a long run, and lacks ",
                   results.trace.dropped(), " events; pass a smaller -n or -p"));
      }
    }
    if (json) return PrintJson(results.AsJson());
    RETURN_IF_ERROR(PrintTable(results.AsTable()));
    for (const ProfileReport& profile : results.profiles) {
      RETURN_IF_ERROR(Print(profile.AsText(results.ceilings)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Json> ProfileBriefly(const std::string& model, const LoadOptions& load) {
    model_ = model;
    load_ = load;
    repeats_ = 1;
    profile_ = brief_ = true;
    ASSIGN_OR_RETURN(const BenchResults results, Measure());
    return results.AsJson();
  }

 private:
  absl::StatusOr<BenchResults> Measure() {
    ASSIGN_OR_RETURN(BenchResults results, TimeModel());
    // Program::arithmetic is decode's, and lathe has no measure of a GPU's arithmetic.
    if (prompt_ > 0 && results.cpu_alone) {
      ASSIGN_OR_RETURN(results.prefill.measured_ceiling,
                       MeasureDotPeak(results.arithmetic, results.threads));
    }
    if (const std::optional<DeviceInfo>& device = results.decoder; device) {
      ASSIGN_OR_RETURN(results.decode.measured_ceiling,
                       device->api == Api::kCpu
                           ? MeasureReadBandwidth(results.threads, results.budget_bytes)
                           : MeasureCopyBandwidth(*device, results.budget_bytes));
    }
    RETURN_IF_ERROR(MeasureProfileCeilings(results));
    return results;
  }

  // Those that the profiled kernels need, and that the totals have not measured.
  static absl::Status MeasureProfileCeilings(BenchResults& results) {
    results.ceilings[results.decode_device].bytes = results.decode.measured_ceiling;
    Ceilings& cpu = results.ceilings[0];
    cpu.operations[results.arithmetic] = results.prefill.measured_ceiling;
    for (const ProfileReport& profile : results.profiles) {
      for (const ProfileReport::Row& row : profile.rows) {
        if (row.device != 0) continue;
        if (cpu.bytes == 0) {
          ASSIGN_OR_RETURN(cpu.bytes, MeasureReadBandwidth(results.threads, results.budget_bytes));
        }
        if (double& peak = cpu.operations[row.arithmetic]; peak == 0) {
          ASSIGN_OR_RETURN(peak, MeasureDotPeak(row.arithmetic, results.threads));
        }
      }
    }
    return absl::OkStatus();
  }

  // The model is gone by the time that the ceilings take their memory.
  absl::StatusOr<BenchResults> TimeModel() {
    ASSIGN_OR_RETURN(const auto source, Open());
    if (!trace_.empty()) {
      RETURN_IF_ERROR(source->RefuseToOverwrite(trace_));
      // A path that cannot be written fails before the run, and not after it.
      RETURN_IF_ERROR(WithContext(AtomicFile::Create(trace_).status(), "--trace"));
    }
    ASSIGN_OR_RETURN(ModelState started, ModelState::Start(source));
    const auto state = std::make_shared<ModelState>(std::move(started));
    ModelState& model = *state;
    if (brief_) {
      prompt_ = std::min<int64_t>(128, model.info.context);
      generated_ = std::min<int64_t>(16, model.info.context);
    }
    RETURN_IF_ERROR(model.CheckFits("the run (-d with -p or -n)", longest()));
    absl::StatusOr<BenchResults> results;
    RETURN_IF_ERROR(model.WithFallback([&] { return (results = Time(model)).status(); }));
    if (!drafts()) return results;
    Model generator = ModelState::AsModel(state);
    ASSIGN_OR_RETURN(results->drafted,
                     TimeDrafts(generator, {depth_, generated_, repeats_, perfect_}));
    RETURN_IF_ERROR(CheckDrafter(results->drafted->report, load_.strict));
    results->info = model.info;
    for (Decision& decision : results->info.decisions) {
      if (perfect_ && decision.what == "drafter") decision.choice = kPerfectDrafter;
    }
    results->peak_rss_bytes = ReadMemoryUse().peak_bytes;
    return results;
  }

  bool drafts() const { return NormalizeName(load_.run.draft) != "off"; }

  int64_t longest() const {
    // A reply has a prompt's last token before it, and a token of its own from that.
    const int64_t decoded = generated_ + (drafts() ? 2 : 0);
    return depth_ + std::max({prompt_, decoded, rows_.empty() ? 0 : std::ranges::max(rows_)});
  }

  absl::StatusOr<BenchResults> Time(const ModelState& model) {
    Engine& engine = *model.engine;
    const Program& program = engine.program();
    const SequenceId sequence = engine.NewSequence();
    BenchResults results = {model.info, engine.footprint().threads, program.arithmetic};
    results.devices = model.outline.devices;
    if (depth_ > 0) {
      const Stopwatch watch;
      RETURN_IF_ERROR(Extend(engine, sequence, {.rows = depth_}));
      results.depth.tokens_per_second = depth_ / watch.seconds();
      engine.Snapshot(sequence);
    }
    results.cpu_alone = program.gpus.empty();
    if (ParsePrefillMode(load_.compile.prefill_mode)->ends_with("f32")) results.arithmetic = "f32";
    if (prompt_ > 0) {
      ASSIGN_OR_RETURN(const double seconds,
                       MedianSeconds(engine, sequence, {"prefill", 1, prompt_},
                                     results.prefill.telemetry, results));
      results.prefill.tokens_per_second = prompt_ / seconds;
      // Only the last row wants logits, so only it meets the head_weights.
      results.prefill.work_per_token =
          2.0 * program.layer_weights + 2.0 * program.head_weights / prompt_;
    }
    if (generated_ > 0) {
      ASSIGN_OR_RETURN(const double seconds,
                       MedianSeconds(engine, sequence, {"decode", generated_, 1, 1, true},
                                     results.decode.telemetry, results));
      results.decode.tokens_per_second = generated_ / seconds;
      results.decode_device = DeviceOf(program, program.decode);
      const auto on_one_device = [&](const Launch& launch) {
        return program.kernels[launch.kernel].device == results.decode_device;
      };
      if (std::ranges::all_of(program.decode.launches, on_one_device))
        results.decoder = model.outline.decode;
      results.decode.work_per_token =
          program.streamed_weight_bytes + CacheBytes(program, depth_ + (generated_ + 1) / 2.0);
    }
    RETURN_IF_ERROR(TimeRows(engine, sequence, results));
    engine.Drop(sequence);
    results.weight_bytes = engine.footprint().Total().weight_bytes;
    results.kv_bytes = CacheBytes(program, longest());
    results.peak_rss_bytes = ReadMemoryUse().peak_bytes;
    results.budget_bytes = engine.footprint().sums.budget_bytes;
    return results;
  }

  absl::Status Extend(Engine& engine, SequenceId sequence, const Workload& work) {
    std::vector<int32_t> tokens(work.rows);
    const Extension step[] = {{sequence, tokens, work.wanted, work.generated}};
    const auto ignore = [](size_t, int64_t, auto) {};
    const bool greedy = work.generated && load_.compile.head == "fused";
    for (int64_t done = 0; done < work.steps; ++done) {
      for (int32_t& token : tokens) token = random_() % engine.program().token_ids();
      RETURN_IF_ERROR(greedy ? engine.StepGreedily(step, ignore) : engine.Step(step, ignore));
    }
    return absl::OkStatus();
  }

  // Runs from the depth, and goes back to it.
  absl::StatusOr<double> Seconds(Engine& engine, SequenceId sequence, const Workload& work) {
    const Stopwatch watch;
    RETURN_IF_ERROR(Extend(engine, sequence, work));
    const double seconds = watch.seconds();
    engine.Truncate(sequence, depth_);
    if (engine.Length(sequence) == depth_) return seconds;
    return absl::ResourceExhaustedError(
        "out of memory: cannot keep the model's state at that depth; pass a smaller -d");
  }

  // A run of its own, so that the rates are the same with and without it.
  absl::Status AddProfile(Engine& engine, SequenceId sequence, const Workload& work,
                          double unprofiled_seconds, BenchResults& results) {
    if (!profile_ && trace_.empty()) return absl::OkStatus();
    Profile profile;
    profile.spans.reserve(Profile::kMostSpans);
    engine.set_profile(&profile);
    const absl::StatusOr<double> seconds = Seconds(engine, sequence, work);
    engine.set_profile(nullptr);
    RETURN_IF_ERROR(seconds.status());
    if (!trace_.empty()) results.trace.Add(work.name, engine.program(), profile);
    if (profile_) {
      results.profiles.emplace_back(work.name, *seconds, unprofiled_seconds, engine.program(),
                                    results.devices, profile);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> MedianSeconds(Engine& engine, SequenceId sequence, const Workload& work,
                                       Telemetry& telemetry, BenchResults& results) {
    // A few steps or one chunk touch every weight and buffer.
    Workload warm_up = work;
    warm_up.steps = std::min<int64_t>(work.steps, 8);
    warm_up.rows = std::min(work.rows, engine.footprint().chunk);
    RETURN_IF_ERROR(Seconds(engine, sequence, warm_up).status());
    engine.DrainTelemetry();
    std::vector<double> times;
    for (int repeat = 0; repeat < repeats_; ++repeat) {
      ASSIGN_OR_RETURN(times.emplace_back(), Seconds(engine, sequence, work));
    }
    telemetry = engine.DrainTelemetry();
    RETURN_IF_ERROR(AddProfile(engine, sequence, work, Median(times), results));
    return Median(times);
  }

  // The sizes take turns, since it is their ratios that matter. The first round warms up.
  absl::Status TimeRows(Engine& engine, SequenceId sequence, BenchResults& results) {
    constexpr int64_t kRoundsPerRepeat = 8;
    const auto step = [](int64_t n) { return Workload{Cat("step of ", n), 1, n, n, true}; };
    std::map<int64_t, std::vector<double>> times;
    for (int64_t round = 0; !rows_.empty() && round <= repeats_ * kRoundsPerRepeat; ++round) {
      for (const int64_t rows : rows_) {
        ASSIGN_OR_RETURN(const double seconds, Seconds(engine, sequence, step(rows)));
        if (round > 0) times[rows].push_back(seconds);
      }
    }
    for (const auto& [rows, seconds] : times) {
      results.step_seconds[rows] = Median(seconds);
      RETURN_IF_ERROR(AddProfile(engine, sequence, step(rows), Median(seconds), results));
    }
    return absl::OkStatus();
  }

  int64_t prompt_ = 512;
  int64_t generated_ = 64;
  int64_t depth_ = 0;
  int repeats_ = 3;
  std::vector<int64_t> rows_;
  bool profile_ = false;
  bool brief_ = false;
  bool perfect_ = false;
  std::string trace_;
  // Every run draws fresh tokens, as the experts of repeated ones would still be in their slots.
  std::minstd_rand random_{std::minstd_rand::default_seed};
};

}  // namespace

absl::StatusOr<Json> ProfileModel(ModelOpener opener, const std::string& model,
                                  const LoadOptions& load) {
  return Bench(opener).ProfileBriefly(model, load);
}

NamedCommand BenchCommand(ModelOpener opener) {
  return {"bench", "Time prefill and decode against this machine's ceilings",
          std::make_shared<Bench>(opener)};
}

}  // namespace lathe::cli
