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

// Adds `steps` steps of `rows` made-up tokens. Each step gives the logits of its last.
absl::Status Extend(Engine& engine, SequenceId sequence, int64_t steps, int64_t rows) {
  std::minstd_rand random(rows);
  std::vector<int32_t> tokens(rows);
  for (int64_t step = 0; step < steps; ++step) {
    for (int32_t& token : tokens) token = random() % engine.program().vocabulary;
    RETURN_IF_ERROR(engine.Step({{{sequence, tokens}}}, [](size_t, int64_t, auto) {}));
  }
  return absl::OkStatus();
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
    if (prompt_ > 0) {
      ASSIGN_OR_RETURN(results.prefill.measured_ceiling,
                       MeasureDotPeak(results.arithmetic, results.threads));
    }
    if (generated_ > 0) {
      ASSIGN_OR_RETURN(results.decode.measured_ceiling, MeasureReadBandwidth(results.threads));
    }
    return json ? PrintJson(AsJson(results)) : PrintTable(AsTable(results));
  }

 private:
  // The model is gone by the time that the ceilings take their memory.
  absl::StatusOr<Results> TimeModel() const {
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(const ModelState model, ModelState::LoadWeights(*source));
    Engine& engine = *model.engine;
    const Program& program = engine.program();
    const int64_t longest = depth_ + std::max(prompt_, generated_);
    RETURN_IF_ERROR(model.CheckFits("the run (-d with -p or -n)", longest));
    const SequenceId sequence = engine.NewSequence();
    if (depth_ > 0) RETURN_IF_ERROR(Extend(engine, sequence, 1, depth_));

    Results results = {model.info, engine.footprint().threads, program.arithmetic};
    const double position_bytes = static_cast<double>(program.page_bytes) / kPagePositions;
    if (prompt_ > 0) {
      ASSIGN_OR_RETURN(results.prefill.tokens_per_second, MedianRate(engine, sequence, 1, prompt_));
      // Only the last row wants logits, so only it meets the head_weights.
      results.prefill.work_per_token =
          2.0 * program.layer_weights + 2.0 * program.head_weights / prompt_;
    }
    if (generated_ > 0) {
      ASSIGN_OR_RETURN(results.decode.tokens_per_second,
                       MedianRate(engine, sequence, generated_, 1));
      results.decode.work_per_token =
          program.streamed_weight_bytes + position_bytes * (depth_ + (generated_ + 1) / 2.0);
    }
    results.weight_bytes = engine.footprint().weight_bytes;
    results.kv_bytes = position_bytes * longest;
    results.peak_rss_bytes = PeakResidentBytes();
    return results;
  }

  absl::StatusOr<double> MedianRate(Engine& engine, SequenceId sequence, int64_t steps,
                                    int64_t rows) const {
    constexpr int64_t kWarmUpSteps = 8;
    RETURN_IF_ERROR(Extend(engine, sequence, std::min(steps, kWarmUpSteps), rows));
    std::vector<double> rates;
    for (int repeat = 0; repeat < repeats_; ++repeat) {
      engine.Truncate(sequence, depth_);
      const Stopwatch watch;
      RETURN_IF_ERROR(Extend(engine, sequence, steps, rows));
      rates.push_back(steps * rows / watch.seconds());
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
            {"bandwidth_share", decode.IfTimed(decode.share())},
            {"compute_share", prefill.IfTimed(prefill.share())},
            {"read_bandwidth_bytes_s", decode.IfTimed(decode.ceiling())},
            {"dot_peak_ops_s", prefill.IfTimed(prefill.ceiling())},
            {"bytes_per_token", decode.IfTimed(decode.work_per_token)},
            {"ops_per_token", prefill.IfTimed(prefill.work_per_token)},
            {"arithmetic", results.arithmetic},
            {"weight_bytes", results.weight_bytes},
            {"kv_bytes", results.kv_bytes},
            {"threads", results.threads},
            {"cpu", HostCpuName()}};
  }

  static Table AsTable(const Results& results) {
    Table table = {{"cpu", Cat(HostCpuName(), ", ", results.threads, " threads")}};
    const auto add = [&](const char* label, const Speed& speed, const std::string& unit) {
      if (!speed.timed()) return;
      table.emplace_back(
          label, absl::StrFormat("%.1f tokens/s, %.0f%% of %.1f %s", speed.tokens_per_second,
                                 100 * speed.share(), speed.ceiling() / 1e9, unit));
    };
    add("prefill", results.prefill, results.arithmetic + " GOPS");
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
