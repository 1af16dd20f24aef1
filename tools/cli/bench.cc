#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_format.h"
#include "api/model_state.h"
#include "api/stopwatch.h"
#include "runtime/devices/cpu_features.h"
#include "tools/cli/ceilings.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

// Not from getrusage, whose peak starts at that of the process that started this one.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes << 10;
}

// One half of the benchmark. Work is operations for prefill, and bytes read for decode.
struct Speed {
  double tokens_per_second = 0;
  double work_per_token = 0;
  double measured_ceiling = 0;

  bool timed() const { return tokens_per_second > 0; }
  double work_per_second() const { return tokens_per_second * work_per_token; }
  // A model that fits the CPU's caches can beat the memory.
  double ceiling() const { return std::max(measured_ceiling, work_per_second()); }
  double share() const { return work_per_second() / ceiling(); }
  Json IfTimed(double value) const { return timed() ? Json(value) : Json(); }
  Json IfMeasured(double value) const { return measured_ceiling > 0 ? Json(value) : Json(); }
};

struct Results {
  ModelInfo info;
  int threads = 0;
  std::string arithmetic;
  Speed prefill;
  Speed decode;
  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t peak_rss_bytes = 0;
  bool cpu_alone = true;
  std::optional<DeviceInfo> decoder;  // None if decode is skipped, or split between devices.
};

class Bench : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    DeclareModel(options);
    options.insert(
        options.end(),
        {{"-p,--prompt-tokens", "N", "Prompt tokens (512); 0 skips prefill", Number(prompt_, 0)},
         {"-n,--generate", "N", "Generated tokens (64); 0 skips decode", Number(generated_, 0)},
         {"-d,--depth", "N", "Tokens already in the cache (0)", Number(depth_, 0)},
         {"-r,--repeats", "N", "Runs to take the median of (3)", Number(repeats_, 1)}});
    DeclareRunOptions(options);
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(Results results, TimeModel());
    // Program::arithmetic is decode's, and lathe has no measure of a GPU's arithmetic.
    if (prompt_ > 0 && results.cpu_alone) {
      ASSIGN_OR_RETURN(results.prefill.measured_ceiling,
                       MeasureDotPeak(results.arithmetic, results.threads));
    }
    if (const std::optional<DeviceInfo>& device = results.decoder; device) {
      ASSIGN_OR_RETURN(results.decode.measured_ceiling, device->api == Api::kCpu
                                                            ? MeasureReadBandwidth(results.threads)
                                                            : MeasureCopyBandwidth(*device));
    }
    return json ? PrintJson(AsJson(results)) : PrintTable(AsTable(results));
  }

 private:
  // The model is gone by the time that the ceilings take their memory.
  absl::StatusOr<Results> TimeModel() const {
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(ModelState model, ModelState::Start(source));
    RETURN_IF_ERROR(model.CheckFits("the run (-d with -p or -n)", longest()));
    absl::StatusOr<Results> results;
    RETURN_IF_ERROR(model.WithFallback([&] { return (results = Time(model)).status(); }));
    return results;
  }

  int64_t longest() const { return depth_ + std::max(prompt_, generated_); }

  absl::StatusOr<Results> Time(const ModelState& model) const {
    Engine& engine = *model.engine;
    const Program& program = engine.program();
    const SequenceId sequence = engine.NewSequence();
    if (depth_ > 0) RETURN_IF_ERROR(Extend(engine, sequence, depth_, /*generated=*/false));

    Results results = {model.info, engine.footprint().threads, program.arithmetic};
    results.cpu_alone = program.gpus.empty();
    if (ParsePrefillMode(load_.compile.prefill_mode)->ends_with("f32")) results.arithmetic = "f32";
    double position_bytes = 0;
    for (const CacheRegion& cache : program.caches)
      position_bytes += 1.0 * cache.bytes / kPagePositions;
    if (prompt_ > 0) {
      ASSIGN_OR_RETURN(results.prefill.tokens_per_second,
                       MedianRate(engine, sequence, prompt_, /*generated=*/false));
      // Only the last row wants logits, so only it meets the head_weights.
      results.prefill.work_per_token =
          2.0 * program.layer_weights + 2.0 * program.head_weights / prompt_;
    }
    if (generated_ > 0) {
      ASSIGN_OR_RETURN(results.decode.tokens_per_second,
                       MedianRate(engine, sequence, generated_, /*generated=*/true));
      const auto on_one_device = [&, device =
                                         DeviceOf(program, program.decode)](const Launch& launch) {
        return program.kernels[launch.kernel].device == device;
      };
      if (std::ranges::all_of(program.decode.launches, on_one_device))
        results.decoder = model.outline.decode;
      results.decode.work_per_token =
          program.streamed_weight_bytes + position_bytes * (depth_ + (generated_ + 1) / 2.0);
    }
    results.weight_bytes = engine.footprint().Total().weight_bytes;
    results.kv_bytes = position_bytes * longest();
    results.peak_rss_bytes = PeakResidentBytes();
    return results;
  }

  // Adds made-up tokens, as one prompt or one at a time. Each step gives the logits of its last.
  absl::Status Extend(Engine& engine, SequenceId sequence, int64_t count, bool generated) const {
    std::minstd_rand random(count);
    std::vector<int32_t> tokens(generated ? 1 : count);
    const Extension step[] = {{sequence, tokens, 1, generated}};
    const auto ignore = [](size_t, int64_t, auto) {};
    const bool greedy = generated && load_.compile.head == "fused";
    for (int64_t done = 0; done < count; done += std::ssize(tokens)) {
      for (int32_t& token : tokens) token = random() % engine.program().vocabulary;
      RETURN_IF_ERROR(greedy ? engine.StepGreedily(step, ignore) : engine.Step(step, ignore));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> MedianRate(Engine& engine, SequenceId sequence, int64_t count,
                                    bool generated) const {
    constexpr int64_t kWarmUpSteps = 8;
    RETURN_IF_ERROR(
        Extend(engine, sequence, generated ? std::min(count, kWarmUpSteps) : count, generated));
    std::vector<double> rates;
    for (int repeat = 0; repeat < repeats_; ++repeat) {
      engine.Truncate(sequence, depth_);
      const Stopwatch watch;
      RETURN_IF_ERROR(Extend(engine, sequence, count, generated));
      rates.push_back(count / watch.seconds());
    }
    engine.Truncate(sequence, depth_);
    std::ranges::sort(rates);
    return (rates[(rates.size() - 1) / 2] + rates[rates.size() / 2]) / 2;
  }

  static Json AsJson(const Results& results) {
    const Speed& prefill = results.prefill;
    const Speed& decode = results.decode;
    return {{"prefill_tok_s", prefill.IfTimed(prefill.tokens_per_second)},
            {"decode_tok_s", decode.IfTimed(decode.tokens_per_second)},
            {"compile_s", results.info.compile_seconds},
            {"load_s", results.info.load_seconds},
            {"peak_rss_bytes", results.peak_rss_bytes},
            {"bandwidth_share", decode.IfMeasured(decode.share())},
            {"compute_share", prefill.IfMeasured(prefill.share())},
            {"read_bandwidth_bytes_s", decode.IfMeasured(decode.ceiling())},
            {"dot_peak_ops_s", prefill.IfMeasured(prefill.ceiling())},
            {"bytes_per_token", decode.IfTimed(decode.work_per_token)},
            {"ops_per_token", prefill.IfTimed(prefill.work_per_token)},
            {"arithmetic", results.arithmetic},
            {"weight_bytes", results.weight_bytes},
            {"kv_bytes", results.kv_bytes},
            {"threads", results.threads},
            {"cpu", HostCpuName()},
            {"device", results.info.device},
            {"prefill_device", results.info.prefill_device},
            {"decisions", DecisionsAsJson(results.info.decisions)}};
  }

  static Table AsTable(const Results& results) {
    Table table = {{"cpu", Cat(HostCpuName(), ", ", results.threads, " threads")}};
    if (!results.cpu_alone) {
      table.emplace_back(
          "device", Cat(results.info.device, ", with prefill on ", results.info.prefill_device));
    }
    const auto add = [&](const char* label, const Speed& speed, const std::string& unit) {
      if (!speed.timed()) return;
      const std::string work =
          speed.measured_ceiling > 0
              ? absl::StrFormat("%.0f%% of %.1f", 100 * speed.share(), speed.ceiling() / 1e9)
              : absl::StrFormat("%.1f", speed.work_per_second() / 1e9);
      table.emplace_back(
          label, absl::StrFormat("%.1f tokens/s, %s %s", speed.tokens_per_second, work, unit));
    };
    add("prefill", results.prefill, results.cpu_alone ? results.arithmetic + " GOPS" : "GOPS");
    add("decode", results.decode, "GB/s");
    table.emplace_back("compile", absl::StrFormat("%.2f s", results.info.compile_seconds));
    table.emplace_back("load", absl::StrFormat("%.2f s", results.info.load_seconds));
    table.emplace_back("peak memory", Cat(FormatBytes(results.peak_rss_bytes), " (weights ",
                                          FormatBytes(results.weight_bytes), ", KV cache ",
                                          FormatBytes(results.kv_bytes), ")"));
    return table;
  }

  int64_t prompt_ = 512;
  int64_t generated_ = 64;
  int64_t depth_ = 0;
  int repeats_ = 3;
};

}  // namespace

NamedCommand BenchCommand(ModelOpener opener) {
  return {"bench", "Time prefill and decode against this machine's ceilings",
          std::make_shared<Bench>(opener)};
}

}  // namespace lathe::cli
