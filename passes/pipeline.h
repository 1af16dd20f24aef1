// All that happens between import and code generation.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/status.h"

namespace lathe {

struct PassEntry {
  enum When : uint8_t { kAlways, kIfOptimizing, kIfConfigured };

  std::string_view level;  // The dialect that the pass works towards.
  std::string_view name;
  When when = kAlways;
  std::string_view needed;  // Why it cannot be left out, or empty if it can.
};

inline constexpr auto kPasses = std::to_array<PassEntry>({
    {"graph", "canonicalize"},
    {"graph", "quantize-weights", PassEntry::kIfConfigured},
    {"graph", "stream-experts"},
    {"graph", "fuse-attention", PassEntry::kIfOptimizing},
    {"graph", "merge-matmuls", PassEntry::kIfOptimizing},
    {"graph", "fuse-epilogues", PassEntry::kIfOptimizing},
    {"graph", "fuse-prologues", PassEntry::kIfOptimizing},
    {"graph", "fuse-rows", PassEntry::kIfOptimizing},
    {"graph", "split-phases", PassEntry::kAlways, "it makes the phases that the runtime runs"},
    {"graph", "fuse-head", PassEntry::kIfConfigured},
    {"graph", "place", PassEntry::kIfConfigured, "it applies --device and --prefill-mode"},
    {"graph", "look-ahead"},
    {"graph", "pack-weights", PassEntry::kAlways, "kernels read only the layouts that it chooses"},
    {"kernel", "outline-kernels", PassEntry::kAlways, "only kernels can be launched"},
    {"kernel", "schedule-cpu", PassEntry::kAlways, "a kernel's code comes from its schedule"},
    {"kernel", "schedule-gpu", PassEntry::kIfConfigured, "a kernel's code comes from its schedule"},
    {"kernel", "deduplicate-kernels"},
    {"plan", "plan-memory", PassEntry::kAlways, "it gives every value its place in memory"},
});

// The size of kPasses if there is no such pass.
constexpr size_t PassIndex(std::string_view name) {
  return std::ranges::find(kPasses, name, &PassEntry::name) - kPasses.begin();
}

// Fails, with the reason, unless this names a pass that can be left out.
inline absl::Status CheckOptionalPass(std::string_view name) {
  const size_t index = PassIndex(name);
  if (index < kPasses.size() && kPasses[index].needed.empty()) return absl::OkStatus();
  std::string optional;
  for (const PassEntry& pass : kPasses) {
    if (pass.needed.empty()) optional += Cat(optional.empty() ? "" : ", ", pass.name);
  }
  if (index == kPasses.size()) return Invalid("there is no pass '", name, "'; use ", optional);
  return Invalid(name, " cannot be left out, as ", kPasses[index].needed,
                 "; these can: ", optional);
}

struct PipelineOptions {
  bool optimize = true;
  std::set<std::string, std::less<>> disabled;
  std::map<std::string_view, std::string> settings;  // By pass, such as "format=q8_0".
};

struct PipelineStep {
  size_t index;          // In kPasses.
  std::string settings;  // Words, with spaces between them.

  const PassEntry& entry() const { return kPasses[index]; }
  // As lathe-opt's --pass-pipeline spells it.
  std::string Text() const;
};

std::vector<PipelineStep> Pipeline(const PipelineOptions& options);

}  // namespace lathe
