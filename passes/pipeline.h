#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lathe {

struct PipelineOptions {
  bool optimize = true;
  std::string quantize;  // A format's name, or empty.
  bool greedy = false;   // Whether to add the phase that gives choices in place of logits.
  std::string place;     // The placement pass with its options, or empty for all on the CPU.
  int64_t panel = 0;     // How many of a matrix's rows the CPU interleaves.
  int64_t gpu_panel = 0;
  std::vector<std::string> schedules;  // The scheduling pass of each kind of device.
};

struct PipelineStep {
  std::string level;  // The dialect that this pass works towards: "graph", "kernel" or "plan".
  std::string pass;   // As lathe-opt's --pass-pipeline spells it.
};

// All that happens between import and code generation.
std::vector<PipelineStep> Pipeline(const PipelineOptions& options);

}  // namespace lathe
