#include "passes/pipeline.h"

#include "support/status.h"

namespace lathe {

std::vector<PipelineStep> Pipeline(const PipelineOptions& options) {
  std::vector<PipelineStep> steps;
  const auto add = [&](const char* level, const std::string& pass, bool wanted = true) {
    if (wanted) steps.push_back({level, pass});
  };
  add("graph", "canonicalize");
  add("graph", Cat("quantize-weights{format=", options.quantize, "}"), !options.quantize.empty());
  add("graph", "fuse-attention", options.optimize);
  add("graph", "merge-matmuls", options.optimize);
  add("graph", "fuse-epilogues", options.optimize);
  add("graph", "fuse-prologues", options.optimize);
  add("graph", "fuse-rows", options.optimize);
  add("graph", "split-phases");
  add("graph", "fuse-head", options.greedy);
  add("graph", options.place, !options.place.empty());
  add("graph", Cat("pack-weights{panel=", options.panel, " gpu-panel=", options.gpu_panel, "}"));
  add("kernel", "outline-kernels");
  for (const std::string& schedule : options.schedules) add("kernel", schedule);
  add("kernel", "deduplicate-kernels");
  add("plan", "plan-memory");
  return steps;
}

}  // namespace lathe
