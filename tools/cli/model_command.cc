#include "tools/cli/model_command.h"

#include "absl/strings/str_join.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

constexpr int32_t kMostThreads = 1024;

std::vector<std::string> Targets() { return {"host", "x86-64", "x86-64-v3", "x86-64-v4-vnni"}; }

}  // namespace

ModelCommand::ModelCommand(ModelOpener opener)
    : load_{.on_notice = Notify, .on_download = DownloadProgress()}, opener_(opener) {}

void ModelCommand::DeclareModel(Options& options) {
  const char* help = opener_.compiles ? "A GGUF file, a Hugging Face folder, a .lathe artifact or "
                                        "owner/repo[:file-or-quant]"
                                      : "A .lathe artifact";
  options.push_back(
      {.names = "MODEL", .value = "NAME", .help = help, .parse = Path(model_), .required = true});
}

void ModelCommand::DeclareCodeOptions(Options& options) {
  CompileOptions& code = load_.compile;
  options.push_back(
      {"--device", "NAME", "auto or cpu", Choice(device_, {"auto", "cpu"}), "LATHE_DEVICE"});
  options.push_back({"--strict", "", "Make a fallback from what was asked for an error",
                     Switch(load_.strict), "LATHE_STRICT"});
  Options compiling = {
      {"--cpu", "NAME", "The instructions to use: " + absl::StrJoin(Targets(), ", "),
       Choice(code.target, Targets()), "LATHE_CPU"},
      {"--emulate", "", "Expand the target's special instructions, so that it runs on any CPU",
       Switch(code.emulate), "LATHE_EMULATE"},
      {"-O0", "", "No fusion, plain f32 kernels, f32 cache", Switch(code.optimize, false),
       "LATHE_O0"},
      {"--kv", "TYPE", "The KV cache's type: f16 or f32", Choice(code.kv, {"f16", "f32"}),
       "LATHE_KV"},
      {"--quantize", "FORMAT", "Quantize the weights: q8_0 or q4_0",
       Choice(code.quantize, {"q8_0", "q4_0"}), "LATHE_QUANTIZE"},
  };
  for (Option& option : compiling) {
    // Without a compiler they are still read, to be refused with the reason.
    if (!opener_.compiles) option.help.clear();
    options.push_back(std::move(option));
  }
}

void ModelCommand::DeclareTarget(Options& options) {
  options.push_back({.names = "--target",
                     .value = "NAME",
                     .help = absl::StrJoin(Targets(), ", "),
                     .parse = Choice(load_.compile.target, Targets()),
                     .once = true,
                     .excludes = {"--cpu"}});
}

void ModelCommand::DeclareThreads(Options& options) {
  options.push_back({"-t,--threads", "N", "A count, or auto",
                     AutoOrCount(load_.run.threads, kMostThreads), "LATHE_THREADS"});
}

void ModelCommand::DeclareRunOptions(Options& options) {
  DeclareCodeOptions(options);
  DeclareThreads(options);
  options.push_back({"-c,--context", "N", "The most tokens in a sequence, or auto",
                     AutoOrCount(load_.run.context), "LATHE_CONTEXT"});
  const auto chunk = [count = AutoOrCount(load_.run.chunk)](std::string_view text) {
    return count(NormalizeName(text) == "off" ? "1" : text);
  };
  options.push_back({"--chunk", "N", "Tokens per prefill step, auto, or off for one at a time",
                     chunk, "LATHE_CHUNK"});
}

}  // namespace lathe::cli
