#include "codegen/cpu/disassembler.h"

#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/strings/str_format.h"
#include "runtime/devices/cpu_features.h"

namespace lathe::cpu {
namespace {

// What the branches that have been read say of the code.
struct Flow {
  std::map<uint64_t, std::string> names;  // Of every function, by its start.
  std::vector<uint64_t> functions;        // Those to list.
  uint64_t furthest = 0;                  // Of the jumps within a function.

  static const char* Branch(void* self, uint64_t target, uint64_t* kind, uint64_t /*from*/,
                            const char** /*comment*/) {
    const bool branch = *kind == LLVMDisassembler_ReferenceType_In_Branch;
    *kind = LLVMDisassembler_ReferenceType_InOut_None;
    if (!branch) return nullptr;
    Flow& flow = *static_cast<Flow*>(self);
    const auto callee = flow.names.find(target);
    if (callee == flow.names.end()) {
      flow.furthest = std::max(flow.furthest, target);
      return nullptr;
    }
    if (std::ranges::count(flow.functions, target) == 0) flow.functions.push_back(target);
    return callee->second.c_str();
  }
};

}  // namespace

std::string Disassemble(const Program& program, const Kernel& kernel) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86Disassembler();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64Disassembler();
  Flow flow;
  for (const auto& [name, start] : program.functions) flow.names[start] = name;
  for (const Stage& stage : kernel.stages) flow.functions.push_back(stage.entry);
  const bool arm = ArchitectureOf(program.cpu_features) == "aarch64";
  const std::unique_ptr<void, decltype(&LLVMDisasmDispose)> reader(
      LLVMCreateDisasmCPUFeatures(arm ? "aarch64-linux-gnu" : "x86_64-linux-gnu", "",
                                  arm ? "+all" : "", &flow, 0, nullptr, Flow::Branch),
      LLVMDisasmDispose);

  auto* code = reinterpret_cast<uint8_t*>(const_cast<char*>(program.code.data()));
  std::string text;
  for (size_t i = 0; i < flow.functions.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    uint64_t at = flow.furthest = flow.functions[i];
    text += flow.names[at] + ":\n";
    const auto next = flow.names.upper_bound(at);
    const uint64_t end =
        std::min(program.code.size(), next == flow.names.end() ? ~0UL : next->first);
    // Constants may follow a function, so it ends at a return that nothing jumps past.
    for (std::array<char, 512> line{}; at < end;) {
      const size_t size =
          LLVMDisasmInstruction(reader.get(), code + at, end - at, at, line.data(), line.size());
      if (size == 0) break;
      absl::StrAppendFormat(&text, "%7x%s\n", at, line.data());
      at += size;
      if (std::string_view(line.data()).starts_with("\tret") && at > flow.furthest) break;
    }
    text += '\n';
  }
  return text;
}

}  // namespace lathe::cpu
