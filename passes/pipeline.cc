#include "passes/pipeline.h"

namespace lathe {

std::string PipelineStep::Text() const {
  return Cat(entry().name, settings.empty() ? "" : Cat("{", settings, "}"));
}

std::vector<PipelineStep> Pipeline(const PipelineOptions& options) {
  std::vector<PipelineStep> steps;
  for (const PassEntry& pass : kPasses) {
    const bool configured = options.settings.contains(pass.name);
    if (options.disabled.contains(pass.name) ||
        (pass.when == PassEntry::kIfOptimizing && !options.optimize) ||
        (pass.when == PassEntry::kIfConfigured && !configured)) {
      continue;
    }
    steps.push_back({PassIndex(pass.name), configured ? options.settings.at(pass.name) : ""});
  }
  return steps;
}

}  // namespace lathe
