// What a compilation shows of itself, as plain data: its graph, its passes and its kernels' code.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/devices/gpu_target.h"
#include "runtime/program.h"

namespace mlir {
class ModuleOp;
}

namespace lathe {

struct Emitted;

struct Transcript {
  // All that can be had of a compiled program: its code.
  static absl::StatusOr<Transcript> Of(const Program& program);

  absl::Status AddPass(const std::string& pass, const std::string& level, double seconds,
                       mlir::ModuleOp module);
  absl::Status AddListings(const Emitted& emitted, std::span<const GpuTarget> gpus, int threads);

  // An op of the imported graph. Weights and caches are not nodes, but parts of their users.
  struct Node {
    std::string op;
    std::string label;
    std::string shape;
    std::vector<int64_t> inputs;
    std::vector<std::pair<std::string, std::string>> tensors;  // Names and types.
  };
  struct Step {
    std::string pass;  // With its options.
    std::string level;
    double seconds = 0;
    int64_t ops = 0;
    std::string text;  // Folded. Empty if the step is no pass.
  };
  struct Code {
    std::string form;  // As --stage names it.
    std::string text;
  };
  std::vector<Node> graph;
  std::vector<Step> steps;
  std::map<std::string, std::vector<Code>> kernels;  // By name, from high to low.
};

}  // namespace lathe
