#include <llvm-c/Target.h>

#include <mutex>

#include "codegen/cuda/nvvm.h"
#include "codegen/gpu/emitters.h"
#include "codegen/llvm_machine.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/Support/CommandLine.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "runtime/devices/cuda/architectures.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr const char* kTriple = "nvptx64-nvidia-cuda";

LlvmMachine CreateMachine(const cuda::Architecture& architecture) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // Addresses in shared memory then take one register and not two. Only an option asks for it.
    llvm::cl::getRegisteredOptions()["nvptx-short-ptr"]->addOccurrence(0, "", "true");
  });
  return LlvmMachine(LLVMCreateTargetMachine(
      LLVMGetTargetFromName("nvptx64"), kTriple, Cat("sm_", architecture.sm).c_str(),
      Cat("+ptx", architecture.ptx).c_str(), LLVMCodeGenLevelDefault, LLVMRelocDefault,
      LLVMCodeModelDefault));
}

// These passes take time quadratic in a block's length, to find what the schedules have done.
struct WithoutSlowPasses : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef) const override {
    return pass != "slsr" && pass != "nary-reassociate" && pass != "load-store-vectorizer";
  }
};

}  // namespace

void PrepareContextForPtx(mlir::MLIRContext& context) {
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
  context.getOrLoadDialect("llvm");
}

// No optimiser runs before LLVM's back end: the schedules have unrolled, and the driver's compiler
// does the rest.
absl::StatusOr<std::string> EmitPtx(simt::KernelOp kernel, const GpuTarget& target) {
  const auto architecture =
      std::ranges::find(cuda::kArchitectures, target.architecture, &cuda::Architecture::sm);
  if (architecture == cuda::kArchitectures.end()) return Invalid("no PTX for ", target.Name());
  const LlvmMachine machine = CreateMachine(*architecture);

  const std::string name = kernel.getSymName().str();
  WithoutSlowPasses gate;
  llvm::LLVMContext context;
  context.setOptPassGate(gate);
  const std::unique_ptr<llvm::Module> module =
      mlir::translateModuleToLLVMIR(*cuda::LowerToNvvm(kernel, architecture->sm), context, name);
  if (module == nullptr) return absl::InternalError(Cat(name, " could not be lowered to NVVM"));
  machine.Adopt(*module);
  ASSIGN_OR_RETURN(const std::string ptx, machine.Generate(*module, LLVMAssemblyFile));
  return Cat("// ", name, "\n") + ptx;
}

}  // namespace lathe
