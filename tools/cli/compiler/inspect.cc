#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "api/compiler/checkpoint_source.h"
#include "api/compiler/compiler.h"
#include "api/compiler/goal.h"
#include "runtime/artifact.h"
#include "support/files.h"
#include "support/parsers.h"
#include "support/text_file.h"
#include "tools/cli/bench.h"
#include "tools/cli/commands.h"
#include "tools/cli/compiler/page.h"
#include "tools/cli/compiler/verify.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

Json Describe(const Checkpoint& checkpoint) {
  const ModelConfig& config = checkpoint.config;
  std::map<std::string, int64_t> formats;
  for (const auto& [name, tensor] : checkpoint.tensors) ++formats[std::string(tensor.format->name)];
  if (checkpoint.assumed) formats.clear();
  return {{"container", checkpoint.container},
          {"family", config.family},
          {"layers", config.layers.size()},
          {"hidden_size", config.hidden_size},
          {"ffn_size", config.layers[0].ffn_size},
          {"experts", config.experts.count},
          {"experts_used", config.experts.used},
          {"expert_size", config.experts.ffn_size},
          {"heads", config.attention.heads},
          {"kv_heads", config.attention.kv_heads},
          {"head_size", config.attention.head_size},
          {"tied_head", config.tied_head},
          {"tensors", formats}};
}

int64_t Dispatches(const Program& program, const Phase& phase) {
  int64_t stages = 0;
  for (const Launch& launch : phase.launches)
    stages += program.kernels[launch.kernel].stages.size();
  return stages;
}

Json Describe(const Program& program) {
  size_t code_bytes = program.code.size();
  for (const Kernel& kernel : program.kernels) {
    for (const Stage& stage : kernel.stages) code_bytes += stage.code.size();
  }
  int64_t weight_bytes = 0;
  for (const Weight& weight : program.weights) weight_bytes += weight.bytes;
  return {{"vocabulary", program.vocabulary},
          {"max_context", program.max_context},
          {"precision", program.precision},
          {"weight_bytes", weight_bytes},
          {"target", program.target},
          {"cpu_features", program.cpu_features},
          {"kernels", program.kernels.size()},
          {"code_bytes", code_bytes},
          {"prefill_launches", program.prefill.launches.size()},
          {"decode_launches", program.decode.launches.size()},
          {"decode_dispatches", Dispatches(program, program.decode)},
          {"greedy_dispatches", Dispatches(program, program.greedy)}};
}

std::string ForPeople(const std::string& key, const Json& value) {
  if (value.is_string()) return value;
  if (key.ends_with("_bytes")) return FormatBytes(value);
  if (value.is_primitive()) return value.dump();
  std::string list;
  for (const auto& item : value.items()) {
    list += Cat(list.empty() ? "" : ", ", ForPeople("", item.value()),
                value.is_object() ? " " + item.key() : "");
  }
  return list;
}

class Inspect : public ModelCommand {
 public:
  Inspect() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    const std::vector<std::string> stages = {"import", "graph", "kernel", "plan",  "llvm",
                                             "asm",    "simt",  "ptx",    "spirv", "msl"};
    options.push_back({"--stage", "NAME", "Print the IR: " + absl::StrJoin(stages, ", "),
                       Choice(stage_, stages)});
    DeclareView(options);
    options.push_back({"--dump-dir", "DIR", "Write the IR after every pass", Path(dump_dir_)});
    DeclareRunOptions(options);
    DeclareTarget(options, /*repeatable=*/false);
    options.push_back({.names = "--html",
                       .value = "FILE",
                       .help = "Write one page with the graph, passes, kernels and memory plan",
                       .parse = Path(html_),
                       .excludes = {"--stage"}});
    options.push_back({.names = "--profile",
                       .help = "Run the model, to add each kernel's roofline to the page",
                       .parse = Switch(profile_),
                       .excludes = {"--target"},
                       .needs = "--html"});
    verify_.Declare(options);
  }

  absl::Status Run() override {
    if (verify_.given()) return verify_.Run(model_, load_, json);
    ASSIGN_OR_RETURN(const auto source, Open());
    Json result = {{"model", source->path().string()}};
    if (!dump_dir_.empty()) {
      ASSIGN_OR_RETURN(result["dumps"], Dump(*source));
    }
    if (!stage_.empty()) {
      ASSIGN_OR_RETURN(const std::string text, PrintSource(source, stage_, view_));
      if (!json) return Print(text);
      result.update({{"stage", stage_}, {"text", text}});
    } else if (!html_.empty()) {
      RETURN_IF_ERROR(WritePage(*source, result));
    } else {
      RETURN_IF_ERROR(Summarize(*source, result));
    }
    if (json) return PrintJson(result);
    Table table;
    for (const auto& [key, value] : result.items()) table.emplace_back(key, ForPeople(key, value));
    return PrintTable(table);
  }

 private:
  void DeclareView(Options& options) {
    const auto layers = [this](std::string_view text) {
      view_.layers = ParseLayers(text).value_or(LayerSet());
      if (!view_.layers.empty()) return absl::OkStatus();
      return Invalid("\"", text, "\" is not a list of layers such as 0,3-5");
    };
    for (Option option :
         Options{{"--layer", "LIST", "Show only these layers, such as 0,3-5", layers},
                 {"--phase", "NAME", "Show only prefill, decode or greedy",
                  Choice(view_.phase, {"prefill", "decode", "greedy"})},
                 {"--kernel", "TEXT", "Show only this kernel, or those with TEXT in name or label",
                  String(view_.kernel)},
                 {"--fold", "", "Show layers that are alike once", Switch(view_.fold)}}) {
      option.needs = "--stage";
      options.push_back(std::move(option));
    }
  }

  // Also gives the programs, with all that their compilation shows, if `shown` is not null.
  absl::Status Summarize(const ModelSource& source, Json& result,
                         std::vector<ShownProgram>* shown = nullptr) const {
    if (source.compiled()) {
      ASSIGN_OR_RETURN(const Artifact artifact, OpenArtifact(source.path()));
      result["container"] = "artifact";
      result.update(Describe(artifact.targets[0].program));
      for (const Variant& variant : artifact.variants) {
        result["variants"].push_back(variant.precision);
      }
      if (!artifact.drafter.empty()) result["drafter"] = artifact.drafter;
      for (const auto& target : artifact.targets) {
        if (target.variant == 0) result["targets"].push_back(target.program.target);
        if (shown == nullptr) continue;
        ASSIGN_OR_RETURN(Transcript code, Transcript::Of(target.program));
        shown->push_back({target.program, std::move(code)});
        if (artifact.variants.empty()) continue;
        // The page tells its programs apart by their targets.
        shown->back().program.target += " " + artifact.variants[target.variant].precision;
      }
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(source, /*shapes_only=*/true));
    ASSIGN_OR_RETURN(const Goal goal, Goal::ForTarget(load_.compile.target, load_, checkpoint));
    Program program;
    if (shown == nullptr) {
      ASSIGN_OR_RETURN(program, CompileOrReuse(source, checkpoint, goal));
    } else {
      ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(checkpoint));
      Transcript transcript;
      ASSIGN_OR_RETURN(program, compilation.Compile(nullptr, &transcript));
      shown->push_back({program, std::move(transcript), checkpoint.notices});
    }
    result.update(Describe(checkpoint));
    result.update(Describe(program));
    return source.ReportFallbacks(program.decisions);
  }

  absl::Status WritePage(const ModelSource& source, Json& result) {
    RETURN_IF_ERROR(source.RefuseToOverwrite(html_));
    ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(html_));
    Json profile;
    if (profile_) {
      if (IsConfigAlone(source.path())) {
        return Invalid("--profile runs the model, and ", source.path(), " has no weights");
      }
      ASSIGN_OR_RETURN(profile, ProfileModel({OpenSource}, model_, load_));
      // The page shows the kernels that ran, whichever devices `auto` chose.
      load_.run.device = profile["device"];
      load_.run.prefill_device = profile["prefill_device"];
    }
    std::vector<ShownProgram> shown;
    RETURN_IF_ERROR(Summarize(source, result, &shown));
    ASSIGN_OR_RETURN(const std::string page, RenderPage(result, shown, profile, load_.run));
    RETURN_IF_ERROR(file.Append(AsBytes(page)));
    result.update({{"html", html_}, {"html_bytes", page.size()}});
    return file.Commit();
  }

  // Returns how many files it wrote. If a pass fails, those before it stay, to show why.
  absl::StatusOr<int64_t> Dump(const ModelSource& source) const {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(source, /*shapes_only=*/true));
    ASSIGN_OR_RETURN(const Goal goal, Goal::ForTarget(load_.compile.target, load_, checkpoint));
    ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(checkpoint));
    const std::filesystem::path folder = dump_dir_;
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) return Invalid("--dump-dir: cannot create ", folder, ": ", error.message());
    int64_t files = 0;
    absl::Status written;
    const auto write = [&](std::string_view name, std::string_view text) {
      const std::filesystem::path file = folder / Cat(name, ".mlir");
      written.Update(source.RefuseToOverwrite(file));
      if (written.ok()) written = WriteTextFile(file, text);
      ++files;
    };
    RETURN_IF_ERROR(compilation.Compile(write).status());
    RETURN_IF_ERROR(written);
    return files;
  }

  std::string stage_;
  View view_;
  std::string dump_dir_;
  std::string html_;
  bool profile_ = false;
  VerifyOption verify_;
};

}  // namespace

NamedCommand InspectCommand() {
  return {"inspect", "Summarize a model, or print its IR", std::make_shared<Inspect>()};
}

}  // namespace lathe::cli
