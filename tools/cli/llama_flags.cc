#include "tools/cli/llama_flags.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "api/loading/model_source.h"
#include "support/parsers.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

// What people write for all of a model's layers.
constexpr int32_t kAllLayers = 99;

constexpr const char* kOneGpu = "a phase runs on one GPU, which --device names";
constexpr const char* kPlacement =
    "what does not fit on the GPU goes to the CPU, experts first (see --cpu-experts and "
    "--device-memory)";
constexpr const char* kSamplers = "it samples with --temp, --top-k, --top-p, --min-p and penalties";

// Speed or the log depends on these, and no reply does.
struct Tuning {
  const char* names;  // The long one is last.
  const char* value = "";
  const char* why = nullptr;
};
constexpr Tuning kTuning[] = {{"-b,--batch-size", "N"},
                              {"-tb,--threads-batch", "N"},
                              {"--threads-http", "N"},
                              {"--cache-reuse", "N"},
                              {"-dt,--defrag-thold", "X"},
                              {"--prio", "N"},
                              {"--poll", "N"},
                              {"--numa", "TYPE"},
                              {"--mlock"},
                              {"--no-mmap"},
                              {"--swa-full"},
                              {"-co,--color"},
                              {"--log-colors"},
                              {"-v,--verbose"},
                              {"--no-perf"},
                              {"-sm,--split-mode", "MODE", kOneGpu},
                              {"-ncmoe,--n-cpu-moe", "N", kPlacement},
                              {"-ot,--override-tensor", "PATTERN", kPlacement}};

// A setting that lathe has only one way.
Option Fixed(std::string names, std::vector<std::string> holding, const char* remedy) {
  const auto parse = [holding = std::move(holding), remedy](std::string_view text) {
    const std::optional<double> number = ParseNumber<double>(text);
    const bool holds = std::ranges::any_of(holding, [&](const std::string& value) {
      return number ? number == ParseNumber<double>(value) : text == value;
    });
    return holds ? absl::OkStatus() : Invalid("lathe has no such setting; ", remedy);
  };
  return {std::move(names), "VALUE", "", parse};
}

// llama.cpp has a variable for most flags, and containers are often set up with those alone.
std::vector<std::string> UnreadVariables() {
  std::vector<std::string> lines;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    if (!setting.starts_with("LLAMA_ARG_")) continue;
    lines.push_back(Cat(setting.substr(0, setting.find('=')), " is not read; give its flag"));
  }
  return lines;
}

}  // namespace

Option Inert(std::string names) {
  Option option = Fixed(std::move(names), {"true"}, "this cannot be turned off");
  option.value.clear();
  return option;
}

Option Refused(std::string names, const char* remedy) {
  Option option = Fixed(std::move(names), {}, remedy);
  option.value.clear();
  return option;
}

void LlamaFlags::Declare(Options& options) {
  const std::vector<std::string> types = {"f16", "f32", "q8_0"};
  options.insert(
      options.end(),
      {{"-hff,--hf-file", "FILE", "", Path(hub_file_)},
       {"--offline", "", "", Switch(offline_)},
       {"-ngl,--gpu-layers,--n-gpu-layers", "N", "",
        Synonym("all", "-1", Synonym("auto", "-1", Number(gpu_layers_, -1)))},
       {.names = "-fa,--flash-attn",
        .parse = Synonym("auto", "on", Switch(fuse_attention_)),
        .words = {"on", "off", "auto", "1", "0", "true", "false"}},
       {"-ctk,--cache-type-k", "TYPE", "", Choice(key_type_, types)},
       {"-ctv,--cache-type-v", "TYPE", "", Choice(value_type_, types)},
       Inert("--jinja,--no-mmproj,--no-warmup,--no-escape"),
       Fixed("-fit,--fit", {"on"}, kPlacement),
       Fixed("-mg,--main-gpu", {"0"}, kOneGpu),
       Fixed("-ts,--tensor-split", {}, kOneGpu),
       Fixed("-md,--model-draft", {}, "write --draft model:PATH"),
       Fixed("-hft,--hf-token", {}, "set HF_TOKEN"),
       Fixed("-mm,--mmproj", {}, "it reads only text"),
       Fixed("--reasoning-format", {"auto", "deepseek"}, "reasoning is kept apart from content"),
       Fixed("--repeat-last-n", {"-1"}, "--repeat-penalty covers the whole text"),
       Fixed("--mirostat", {"0"}, kSamplers),
       Fixed("--typical,--typical-p", {"1"}, kSamplers),
       Fixed("--dry-multiplier", {"0"}, kSamplers),
       Fixed("--xtc-probability", {"0"}, kSamplers),
       Refused("-e,--escape", "let the shell read the escapes, as in $'one\\ntwo'")});
  for (const Tuning& flag : kTuning) {
    const auto note = [this, flag](std::string_view) {
      const std::string_view names = flag.names;
      std::string line = Cat(names.substr(names.find("--")), " has no effect in lathe");
      unfollowed_.push_back(flag.why == nullptr ? line : Cat(line, ": ", flag.why));
      return absl::OkStatus();
    };
    options.push_back(
        {.names = flag.names, .value = flag.value, .parse = note, .words = {"on", "off", "auto"}});
  }
}

absl::Status LlamaFlags::Check() const {
  const auto type = [](const std::string& given) { return given.empty() ? "f16" : given; };
  if (type(key_type_) == type(value_type_)) return absl::OkStatus();
  return Invalid("keys and values share one type; give -ctk and -ctv the same, or use --kv");
}

absl::Status LlamaFlags::Apply(std::string& model, LoadOptions& load) const {
  if (!hub_file_.empty()) model = Cat(model.substr(0, model.find(':')), ':', hub_file_);
  if (offline_) setenv("HF_HUB_OFFLINE", "1", /*replace=*/1);
  if (gpu_layers_ == 0) load.run.device = "cpu";
  if (!fuse_attention_) load.compile.disabled_passes.emplace_back("fuse-attention");
  for (const std::string& type : {key_type_, value_type_}) {
    if (!type.empty()) load.compile.kv = type == "q8_0" ? "q8" : type;
  }
  std::vector<std::string> unfollowed = unfollowed_;
  if (gpu_layers_ > 0 && gpu_layers_ < kAllLayers) {
    unfollowed.push_back(
        Cat("-ngl ", gpu_layers_, " counts as all the layers that fit (see --device-memory)"));
  }
  for (const std::string& line : unfollowed) {
    if (load.strict) return absl::FailedPreconditionError(Cat(line, kStrictForbids));
    Notify(line);
  }
  // These may be meant for llama.cpp alone, so they are no error.
  for (const std::string& line : UnreadVariables()) Notify(line);
  return absl::OkStatus();
}

}  // namespace lathe::cli
