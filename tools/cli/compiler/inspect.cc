#include <map>
#include <nlohmann/json.hpp>

#include "api/checkpoint_source.h"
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
  return {{"container", checkpoint.container}, {"family", config.family},
          {"layers", config.layers},           {"hidden_size", config.hidden_size},
          {"ffn_size", config.ffn_size},       {"heads", config.heads},
          {"kv_heads", config.kv_heads},       {"head_size", config.head_size},
          {"tied_head", config.tied_head},     {"tensors", formats}};
}

Json Describe(const Program& program) {
  int64_t weight_bytes = 0;
  for (const Weight& weight : program.weights) weight_bytes += weight.bytes;
  return {{"vocabulary", program.vocabulary},
          {"max_context", program.max_context},
          {"precision", program.precision},
          {"weight_bytes", weight_bytes},
          {"target", program.target},
          {"cpu_features", program.cpu_features},
          {"kernels", program.kernels.size()},
          {"code_bytes", program.code.size()},
          {"prefill_launches", program.prefill.launches.size()},
          {"decode_launches", program.decode.launches.size()}};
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
    options.push_back({"--stage", "NAME", "Print the IR: import, graph, kernel, plan, llvm or asm",
                       Choice(stage_, {"import", "graph", "kernel", "plan", "llvm", "asm"})});
    options.push_back({"--dump-dir", "DIR", "Write the IR after every pass", Path(dump_dir_)});
    DeclareCodeOptions(options);
    DeclareTarget(options);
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
  static absl::Status Summarize(const ModelSource& source, Json& result) {
    ASSIGN_OR_RETURN(const CompiledModel compiled, source.Compile());
    if (compiled.weights.loaded) {
      result["container"] = "artifact";
    } else {
      ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(source.path()));
      result.update(Describe(checkpoint));
    }
    result.update(Describe(compiled.program));
    return absl::OkStatus();
  }

  // Returns how many files it wrote. If a pass fails, those before it stay, to show why.
  absl::StatusOr<int64_t> Dump(const ModelSource& source) const {
    ASSIGN_OR_RETURN(const ImportedModel model, ImportModel(source));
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
    RETURN_IF_ERROR(model.compilation.Compile(write).status());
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
