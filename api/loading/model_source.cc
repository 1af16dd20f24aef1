#include "api/loading/model_source.h"

#include <fnmatch.h>

#include <algorithm>
#include <system_error>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

namespace fs = std::filesystem;

int64_t DeviceOf(const Program& program, const Phase& phase) {
  int64_t device = 0;
  for (const Launch& launch : phase.launches) {
    device = std::max(device, program.kernels[launch.kernel].device);
  }
  return device;
}

std::vector<Budget::Gpu> GpuBudgets(std::span<const Site> gpus) {
  std::vector<Budget::Gpu> budgets;
  for (const Site& site : gpus) {
    budgets.push_back({site.memory, site.device.integrated || site.device.software});
  }
  return budgets;
}

absl::StatusOr<ModelText> ModelSource::ReadText() const {
  ASSIGN_OR_RETURN(TextAssets assets, ReadAssets());
  absl::StatusOr<ModelText> text = ModelText::Create(std::move(assets));
  RETURN_IF_ERROR(WithContext(text.status(), path_));
  return text;
}

void ModelSource::Notify(std::string_view line) const {
  if (options_.on_notice && said_.emplace(line).second) options_.on_notice(line);
}

absl::Status ModelSource::FallBack(std::string_view line) const {
  if (options_.strict) return absl::FailedPreconditionError(Cat(line, kStrictForbids));
  Notify(line);
  return absl::OkStatus();
}

absl::Status ModelSource::ReportFallbacks(std::span<const Decision> decisions) const {
  for (const auto& [what, choice, why, fallback] : decisions) {
    if (fallback) RETURN_IF_ERROR(FallBack(Cat(what, ": ", choice, " (", why, ")")));
  }
  return absl::OkStatus();
}

absl::Status ModelSource::RefuseToOverwrite(const fs::path& output) const {
  // Shards, parts, configs and tokenizers lie beside the path that names a model.
  const std::set<fs::path> kinds = {".safetensors", ".json", ".jinja", ".model"};
  std::error_code error;
  const bool whole_folder = fs::is_directory(path_, error);
  const auto belongs = [&](const fs::path& file) {
    if (file.extension() != ".gguf") return kinds.contains(file.extension());
    return whole_folder || fnmatch("*[0-9]-of-[0-9]*", file.filename().c_str(), 0) == 0;
  };
  bool is_input = fs::equivalent(path_, output, error);
  const fs::path folder = whole_folder ? path_ : "." / path_.parent_path();
  for (fs::directory_iterator file(folder, error); file != end(file); file.increment(error)) {
    is_input |= belongs(file->path()) && fs::equivalent(*file, output, error);
  }
  is_input |= options_.compile.ir && fs::equivalent(options_.compile.ir_name, output, error);
  for (const auto& [path, what] : {std::pair(options_.compile.calibrate, "calibration text"),
                                   std::pair(options_.run.int6_report, "int6 report")}) {
    if (!fs::equivalent(path, output, error)) continue;
    return Invalid(output, " is the ", what, "; choose another name for the output");
  }
  if (!is_input) return absl::OkStatus();
  return Invalid(output, " is one of the model's files; choose another name for the output");
}

absl::Status ModelSource::CheckMemory(const CompiledModel& model,
                                      const CompiledModel* drafter) const {
  if (model.gpus.empty()) return absl::OkStatus();
  RunOptions run = options_.run;
  run.context = ReservedContext(run, model.program.max_context);
  run.memory = 0;
  Budget budget;
  if (compiled() || run.expert_slots > 0) budget.gpus = GpuBudgets(model.gpus);
  if (drafter != nullptr) {
    budget.drafter = &drafter->program;
    budget.borrowed = drafter->weights.borrowed;
  }
  ASSIGN_OR_RETURN(const Footprint footprint, PlanFootprint(model.program, run, budget));
  for (const Weight& weight : model.program.weights) {
    if (weight.device == 0 || (weight.streamed && footprint.streamed)) continue;
    const Site& site = model.gpus[weight.device - 1];
    if (site.LargestWeight() == 0 || weight.bytes <= site.LargestWeight()) continue;
    return absl::ResourceExhaustedError(
        Cat(DeviceName(site.device), " allocates at most ", site.LargestWeight() >> 10,
            " KiB at once, and ", weight.source, " needs ", CeilDiv(weight.bytes, 1024), " KiB"));
  }
  for (size_t i = 0; i < model.gpus.size(); ++i) {
    const int64_t bytes = footprint.devices[i + 1].bytes();
    const Site& site = model.gpus[i];
    if (site.memory == 0 || bytes <= site.memory) continue;
    return absl::ResourceExhaustedError(
        Cat(DeviceName(site.device), " has ", site.memory >> 10, " KiB of memory to use, and with ",
            run.context, " tokens (-c) the model ",
            drafter != nullptr ? "and its drafter need " : "needs ", CeilDiv(bytes, 1024), " KiB"));
  }
  return absl::OkStatus();
}

}  // namespace lathe
