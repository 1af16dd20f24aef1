#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "api/checkpoint_source.h"
#include "runtime/artifact.h"
#include "support/files.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

Json Describe(const Checkpoint& checkpoint) {
  const ModelConfig& config = checkpoint.config;
  std::map<std::string, int64_t> formats;
  for (const auto& [name, tensor] : checkpoint.tensors) ++formats[std::string(tensor.format->name)];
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

absl::Status WriteText(const std::filesystem::path& path, std::string_view text) {
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  RETURN_IF_ERROR(file.Append(AsBytes(text)));
  return file.Commit();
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
    options.push_back({"--dump-dir", "DIR", "Write the IR after every pass", Path(dump_dir_)});
    DeclareCodeOptions(options);
    DeclareTarget(options, /*repeatable=*/false);
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const auto source, Open());
    Json result = {{"model", source->path().string()}};
    if (!dump_dir_.empty()) {
      ASSIGN_OR_RETURN(result["dumps"], Dump(*source));
    }
    if (!stage_.empty()) {
      ASSIGN_OR_RETURN(const std::string text, PrintIr(model_, stage_, load_));
      if (!json) return Print(text);
      result.update({{"stage", stage_}, {"text", text}});
    } else {
      RETURN_IF_ERROR(Summarize(*source, result));
    }
    if (json) return PrintJson(result);
    Table table;
    for (const auto& [key, value] : result.items()) table.emplace_back(key, ForPeople(key, value));
    return PrintTable(table);
  }

 private:
  absl::Status Summarize(const ModelSource& source, Json& result) const {
    if (source.compiled()) {
      ASSIGN_OR_RETURN(const Artifact artifact, OpenArtifact(source.path()));
      result["container"] = "artifact";
      result.update(Describe(artifact.targets[0].program));
      for (const auto& target : artifact.targets)
        result["targets"].push_back(target.program.target);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(source));
    ASSIGN_OR_RETURN(const Goal goal, Goal::ForTarget(load_.compile.target, load_, checkpoint));
    ASSIGN_OR_RETURN(const Program program, CompileOrReuse(source, checkpoint, goal));
    result.update(Describe(checkpoint));
    result.update(Describe(program));
    return source.ReportFallbacks(program.decisions);
  }

  // Returns how many files it wrote. If a pass fails, those before it stay, to show why.
  absl::StatusOr<int64_t> Dump(const ModelSource& source) const {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(source));
    ASSIGN_OR_RETURN(const Goal goal, Goal::ForTarget(load_.compile.target, load_, checkpoint));
    ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(checkpoint));
    const std::filesystem::path folder = dump_dir_;
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) return Invalid("--dump-dir: cannot create ", folder, ": ", error.message());
    int64_t files = 0;
    absl::Status written;
    const auto write = [&](std::string_view name, std::string_view text) {
      if (written.ok()) written = WriteText(folder / Cat(name, ".mlir"), text);
      ++files;
    };
    RETURN_IF_ERROR(compilation.Compile(write).status());
    RETURN_IF_ERROR(written);
    return files;
  }

  std::string stage_;
  std::string dump_dir_;
};

}  // namespace

NamedCommand InspectCommand() {
  return {"inspect", "Summarize a model, or print its IR", std::make_shared<Inspect>()};
}

}  // namespace lathe::cli
