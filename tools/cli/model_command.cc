#include "tools/cli/model_command.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "api/loading/precision.h"
#include "passes/pipeline.h"
#include "runtime/generation/draft_controller.h"
#include "support/parsers.h"
#include "support/quantize_request.h"
#include "support/text_file.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

constexpr int32_t kMostThreads = 1024;

std::vector<std::string> Targets() {
  return {"host",           "x86-64",         "x86-64-v3", "x86-64-v3-vnni",
          "x86-64-v4-int8", "x86-64-v4-vnni", "aarch64",   "aarch64-dotprod"};
}

// Takes commas too, as a variable cannot be repeated.
Parser Passes(std::vector<std::string>& target) {
  return [&target](std::string_view text) {
    const std::vector<std::string> names = absl::StrSplit(NormalizeName(text), ',');
    for (const std::string& name : names) RETURN_IF_ERROR(CheckOptionalPass(name));
    target.insert(target.end(), names.begin(), names.end());
    return absl::OkStatus();
  };
}

Parser NonNegative(double& target) {
  return [&target](std::string_view text) {
    target = ParseNumber<double>(text).value_or(-1);
    return target >= 0 ? absl::OkStatus() : Invalid("\"", text, "\" is not a number of 0 or more");
  };
}

}  // namespace

Option MinTopsOption(double& target) {
  return {"--min-tops", "X", "The least rate with which an int6 report passes; 100",
          NonNegative(target), "LATHE_MIN_TOPS"};
}

Option OutputOption(std::string help, std::string& target) {
  return {.names = "-o,--output",
          .value = "FILE",
          .help = std::move(help),
          .parse = Path(target),
          .required = true};
}

ModelCommand::ModelCommand(ModelOpener opener)
    : load_{.on_notice = Notify, .on_download = DownloadProgress(), .on_later_notice = Notify},
      opener_(opener) {}

absl::Status ModelCommand::Check() const {
  RETURN_IF_ERROR(llama_.Check());
  if (load_.run.draft_tokens > 0 && NormalizeName(load_.run.draft) == "off") {
    return Invalid("--draft-tokens has nothing to do with --draft off; name a drafter, or drop it");
  }
  return PhaseRequests::Parse(load_.compile, load_.run).status();
}

absl::Status ModelCommand::ReadInputs() {
  RETURN_IF_ERROR(llama_.Apply(model_, load_));
  if (ir_path_.empty()) return absl::OkStatus();
  absl::StatusOr<std::string> text = ReadTextFile(ir_path_);
  RETURN_IF_ERROR(WithContext(text.status(), "--ir"));
  load_.compile.ir = *std::move(text);
  load_.compile.ir_name = ir_path_;
  return absl::OkStatus();
}

void ModelCommand::DeclareModel(Options& options) {
  const char* help = opener_.compiles ? "A GGUF file, a Hugging Face folder, a .lathe artifact or "
                                        "owner/repo[:file-or-quant]"
                                      : "A .lathe artifact";
  options.push_back({.names = "MODEL,-m,--model,-hf,-hfr,--hf-repo",
                     .value = "NAME",
                     .help = help,
                     .parse = Path(model_),
                     .required = true,
                     .once = true});
  llama_.Declare(options);
}

void ModelCommand::DeclareCodeOptions(Options& options) {
  CompileOptions& code = load_.compile;
  RunOptions& run = load_.run;
  options.insert(
      options.end(),
      {{"--device,-dev", "NAME", "auto, cpu, cuda[:N], vulkan[:N] or metal",
        Synonym("none", "cpu", Checked(run.device, DeviceRequest::Parse)), "LATHE_DEVICE"},
       {"--prefill-device", "NAME", "Another device for prompts",
        Checked(run.prefill_device, DeviceRequest::Parse), "LATHE_PREFILL_DEVICE"},
       {"--device-memory", "SIZE", "The most to take of a GPU; other layers run on the CPU",
        Size(run.device_memory), "LATHE_DEVICE_MEMORY"}});
  DeclareStrict(options);
  Options compiling = {
      {"--cpu", "NAME", "The instructions to use: " + absl::StrJoin(Targets(), ", "),
       Choice(code.target, Targets()), "LATHE_CPU"},
      {"--emulate", "", "Expand the target's special instructions, so that it runs on any CPU",
       Switch(code.emulate), "LATHE_EMULATE"},
      {"-O0", "", "No fusion, plain f32 kernels, f32 cache", Switch(code.optimize, false),
       "LATHE_O0"},
      {"--kv", "TYPE", "The KV cache's type: f16, f32 or q8", Choice(code.kv, {"f16", "f32", "q8"}),
       "LATHE_KV"},
      {"--prefill-mode", "NAME", "auto, cpu-f32, packed or device-f32",
       Checked(code.prefill_mode, ParsePrefillMode), "LATHE_PREFILL_MODE"},
      {"--attention", "FORM", "A GPU's attention in prefill: auto, tiled or matrix",
       Choice(code.attention, {"auto", "tiled", "matrix"}), "LATHE_ATTENTION"},
      {"--head", "FORM", "The head of greedy decoding: auto, fused or logits",
       Choice(code.head, {"auto", "fused", "logits"}), "LATHE_HEAD"},
      {"--cpu-experts,-cmoe,--cpu-moe", "", "Keep experts on the CPU while the rest runs on a GPU",
       Switch(code.cpu_experts), "LATHE_CPU_EXPERTS"},
      {"--ir", "FILE", "Compile this dump in place of the model's own graph", Path(ir_path_),
       "LATHE_IR"},
      {"--disable-pass", "NAME", "Leave a pass out; repeatable", Passes(code.disabled_passes),
       "LATHE_DISABLE_PASS"},
  };
  DeclareQuantization(compiling);
  for (Option& option : compiling) {
    // Without a compiler they are still read, to be refused with the reason.
    if (!opener_.compiles) option.help.clear();
    options.push_back(std::move(option));
  }
}

void ModelCommand::DeclareStrict(Options& options) {
  options.push_back({"--strict", "", "Make a fallback from what was asked for an error",
                     Switch(load_.strict), "LATHE_STRICT"});
}

void ModelCommand::DeclareQuantization(Options& options) {
  CompileOptions& code = load_.compile;
  const auto format = [&code](std::string_view text) {
    if (text.empty()) return Invalid("the value is empty");
    return Checked(code.quantize, QuantizeRequest::Parse)(text);
  };
  const auto text = [&code](std::string_view name) {
    return Path(code.calibrate)(NormalizeName(name) == "auto" ? "auto" : name);
  };
  options.insert(
      options.end(),
      {{"--quantize", "FORMAT", "A format such as q4_k, or a budget such as 4.5bpw or 900MiB",
        format, "LATHE_QUANTIZE"},
       {"--calibrate", "FILE", "Quantize with this text, or with auto, one that the model writes",
        text, "LATHE_CALIBRATE"},
       {"--calibration-tokens", "N", "The most to use of that text, or auto",
        AutoOrCount(code.calibration_tokens), "LATHE_CALIBRATION_TOKENS"}});
}

void ModelCommand::DeclareTarget(Options& options, bool repeatable) {
  const std::string cpus = absl::StrJoin(Targets(), ", ");
  const auto parse = [this, cpus](std::string_view text) {
    CompileOptions& code = load_.compile;
    std::string& target =
        std::exchange(has_target_, true) ? code.more_targets.emplace_back() : code.target;
    if (Choice(target, Targets())(text).ok()) return absl::OkStatus();
    target = text;
    const absl::Status gpu = GpuTarget::Parse(text).status();
    return gpu.ok() ? gpu : Invalid(gpu.message(), ", or for a CPU ", cpus);
  };
  options.push_back(
      {.names = "--target",
       .value = "NAME",
       .help = Cat(cpus, ", cuda:sm_NN, vulkan or metal", repeatable ? "; repeatable" : ""),
       .parse = parse,
       .once = !repeatable,
       .excludes = {"--cpu"}});
}

void ModelCommand::DeclareContext(Options& options) {
  options.push_back({"-c,--context,--ctx-size", "N", "The most tokens in a sequence, or auto",
                     Synonym("0", "auto", AutoOrCount(load_.run.context)), "LATHE_CONTEXT"});
}

void ModelCommand::DeclareThreads(Options& options) {
  options.push_back({"-t,--threads", "N", "A count, or auto",
                     Synonym("-1", "auto", AutoOrCount(load_.run.threads, kMostThreads)),
                     "LATHE_THREADS"});
}

void ModelCommand::DeclareRunOptions(Options& options) {
  DeclareCodeOptions(options);
  DeclareThreads(options);
  DeclareContext(options);
  options.push_back({"--chunk,-ub,--ubatch-size", "N",
                     "Tokens per prefill step, auto, or off for one at a time",
                     Synonym("off", "1", AutoOrCount(load_.run.chunk)), "LATHE_CHUNK"});
  RunOptions& run = load_.run;
  options.insert(
      options.end(),
      {{"--precision", "NAME", "An artifact's variant: auto, bf16, int4-sparse or int6-bridge",
        Checked(run.precision, ParsePrecision), "LATHE_PRECISION"},
       {"--max-kl", "X", "Let auto pass over a variant whose KL is higher; 0.25",
        NonNegative(run.max_kl), "LATHE_MAX_KL"},
       {"--int6-report", "FILE", "A report in place of the one that `devices --check` cached",
        Path(run.int6_report), "LATHE_INT6_REPORT"},
       MinTopsOption(run.min_tops)});
  DeclareStreaming(options);
}

Option ModelCommand::DraftOption(std::string usual) {
  std::string& draft = load_.run.draft = std::move(usual);
  const auto parse = [this, &draft](std::string_view text) {
    if (std::exchange(has_draft_, true) && text != draft) return TwoDrafters(draft, text);
    return Checked(draft, DrafterRequest::Parse)(text);
  };
  return {"--draft", "NAME", "The drafter: auto, off, ngram, mtp, dflash:PATH or model:PATH", parse,
          "LATHE_DRAFT"};
}

Option ModelCommand::DraftTokensOption() {
  return {"--draft-tokens", "N", "Drafts in each round, or auto for as many as pay",
          AutoOrCount(load_.run.draft_tokens, kMostDrafts), "LATHE_DRAFT_TOKENS"};
}

void ModelCommand::DeclareStreaming(Options& options) {
  RunOptions& run = load_.run;
  options.insert(
      options.end(),
      {{"--memory", "SIZE", "The most main memory to take; experts that do not fit are streamed",
        Size(run.memory), "LATHE_MEMORY"},
       {"--expert-slots", "N", "Experts that each layer keeps, or auto; a count forces streaming",
        AutoOrCount(run.expert_slots), "LATHE_EXPERT_SLOTS"},
       {"--expert-policy", "NAME", "Which expert gives up its slot: lfu or lru",
        Choice(run.expert_policy, {"lfu", "lru"}), "LATHE_EXPERT_POLICY"},
       {"--read-advice", "NAME", "Announce reads of experts to the system: off, on or adaptive",
        Choice(run.read_advice, {"off", "on", "adaptive"}), "LATHE_READ_ADVICE"},
       {"--pilot", "MODE", "Router look-ahead: auto, off, measure, two-step or hint",
        Choice(run.pilot, {"auto", "off", "measure", "two-step", "hint"}), "LATHE_PILOT"},
       {"--pilot-k", "N", "How many ranks of a guess to prefetch, or auto",
        AutoOrCount(run.pilot_k), "LATHE_PILOT_K"},
       {"--pilot-max-rows", "N", "Wider steps make no guess; 8", Number(run.pilot_max_rows, 1),
        "LATHE_PILOT_MAX_ROWS"}});
}

}  // namespace lathe::cli
