// What the user's options come to on this machine.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/cpu/target.h"
#include "codegen/emitter.h"
#include "lathe/options.h"

namespace lathe {

struct ResolvedOptions {
  const cpu::Target* target = nullptr;
  emit::InstructionSet instructions;
  bool optimize = true;
  std::string kv;
  bool f32_prefill = false;
  bool greedy = false;
  bool cpu_experts = false;
  std::string attention;
  std::string quantize;
  std::set<std::string, std::less<>> disabled;  // Passes.
  std::vector<Decision> decisions;
};

absl::StatusOr<ResolvedOptions> Resolve(const CompileOptions& options);

// Differs between any two builds of lathe or of LLVM.
std::string CompilerBuild();

}  // namespace lathe
