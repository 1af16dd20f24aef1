#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lathe {

struct PipelineOptions {
  bool optimize = true;
  std::string quantize;  // A format's name, or empty.
  int64_t panel = 0;     // How many of a matrix's rows the target interleaves.
  std::string schedule;  // The target's scheduling pass.
};

struct PipelineStep {
  std::string level;  // The dialect that this pass works towards: "graph", "kernel" or "plan".
  std::string pass;   // As lathe-opt's --pass-pipeline spells it.
};

// All that happens between import and code generation.
std::vector<PipelineStep> Pipeline(const PipelineOptions& options);

}  // namespace lathe
