// LLVM's back end, which writes both a CPU's objects and PTX.
#pragma once

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "llvm/IR/Module.h"

namespace lathe {

class LlvmMachine {
 public:
  // Takes ownership.
  explicit LlvmMachine(LLVMTargetMachineRef machine)
      : machine_(machine, LLVMDisposeTargetMachine) {}

  LLVMTargetMachineRef get() const { return machine_.get(); }

  // Gives the module this machine's triple and data layout.
  void Adopt(llvm::Module& module) const {
    char* triple = LLVMGetTargetMachineTriple(get());
    LLVMSetTarget(llvm::wrap(&module), triple);
    LLVMDisposeMessage(triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(get());
    LLVMSetModuleDataLayout(llvm::wrap(&module), layout);
    LLVMDisposeTargetData(layout);
  }

  absl::StatusOr<std::string> Generate(llvm::Module& module, LLVMCodeGenFileType kind) const {
    char* error = nullptr;
    LLVMMemoryBufferRef buffer = nullptr;
    if (LLVMTargetMachineEmitToMemoryBuffer(get(), llvm::wrap(&module), kind, &error, &buffer) !=
        0) {
      absl::Status failure = absl::InternalError(error);
      LLVMDisposeMessage(error);
      return failure;
    }
    std::string bytes(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    LLVMDisposeMemoryBuffer(buffer);
    return bytes;
  }

 private:
  std::unique_ptr<LLVMOpaqueTargetMachine, decltype(&LLVMDisposeTargetMachine)> machine_;
};

}  // namespace lathe
