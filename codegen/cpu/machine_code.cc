#include "codegen/cpu/machine_code.h"

#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <mutex>

#include "codegen/llvm_machine.h"
#include "codegen/parallel.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "support/status.h"

// Only the dialects' declarations: their ops would double this file's build time.
#include "mlir/Dialect/Arith/IR/ArithOpsDialect.h.inc"
#include "mlir/Dialect/SCF/IR/SCFOpsDialect.h.inc"
#include "mlir/Dialect/Vector/IR/VectorDialect.h.inc"

namespace lathe::cpu {
namespace {

// The schedules have done the tiling, unrolling and vectorizing. LLVM only tidies up after them.
constexpr const char* kPasses = "function(early-cse,simplifycfg,loop-mssa(loop-rotate,licm))";

// Functions name their own features, so one machine serves every target of an architecture.
LlvmMachine CreateMachine(mlir::ModuleOp functions) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
  });
  const bool arm = llvm::any_of(functions.getOps<mlir::LLVM::LLVMFuncOp>(), [](auto function) {
    return function.getTargetFeaturesAttr().contains("+neon");
  });
  const char* triple = arm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu";
  return LlvmMachine(LLVMCreateTargetMachine(
      LLVMGetTargetFromName(arm ? "aarch64" : "x86-64"), triple, arm ? "generic" : "x86-64", "",
      LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall));
}

mlir::LogicalResult LowerToLlvmDialect(mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  const mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*context);
  target.addLegalOp<mlir::ModuleOp>();
  return mlir::applyFullConversion(module, target, std::move(patterns));
}

absl::StatusOr<std::unique_ptr<llvm::Module>> Translate(mlir::ModuleOp functions,
                                                        llvm::LLVMContext& context,
                                                        const LlvmMachine& machine) {
  std::unique_ptr<llvm::Module> module;
  if (succeeded(LowerToLlvmDialect(functions))) {
    module = mlir::translateModuleToLLVMIR(functions, context, "lathe");
  }
  if (module == nullptr) return absl::InternalError("a kernel could not be lowered to LLVM");
  machine.Adopt(*module);
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMCantFail(LLVMRunPasses(llvm::wrap(module.get()), kPasses, machine.get(), options));
  LLVMDisposePassBuilderOptions(options);
  return module;
}

absl::StatusOr<std::string> Generate(mlir::ModuleOp functions, LLVMCodeGenFileType kind) {
  llvm::LLVMContext context;
  const LlvmMachine machine = CreateMachine(functions);
  ASSIGN_OR_RETURN(const auto module, Translate(functions, context, machine));
  return machine.Generate(*module, kind);
}

// Deals the functions into modules of about equal size, each with what its functions refer to. The
// count is fixed, so the image is the same on any number of threads.
std::vector<mlir::OwningOpRef<mlir::ModuleOp>> Split(mlir::ModuleOp functions) {
  constexpr int kParts = 8;
  std::multimap<int64_t, mlir::LLVM::LLVMFuncOp, std::greater<>> by_size;
  for (auto function : functions.getOps<mlir::LLVM::LLVMFuncOp>()) {
    int64_t size = 0;
    function.walk([&](mlir::Operation*) { ++size; });
    by_size.emplace(size, function);
  }

  const mlir::SymbolTable symbols(functions);
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> parts;
  for (int i = 0; i < kParts; ++i) parts.emplace_back(mlir::ModuleOp::create(functions.getLoc()));
  std::array<int64_t, kParts> sizes{};
  for (auto [size, function] : by_size) {
    const auto lightest = std::ranges::min_element(sizes) - sizes.begin();
    sizes[lightest] += size;
    function->moveBefore(parts[lightest]->getBody(), parts[lightest]->end());
  }
  for (const auto& part : parts) {
    mlir::SymbolTable own(*part);
    const auto uses = *mlir::SymbolTable::getSymbolUses(&part.get().getBodyRegion());
    for (const mlir::SymbolTable::SymbolUse& use : uses) {
      const mlir::StringAttr name = use.getSymbolRef().getRootReference();
      if (own.lookup(name) == nullptr) own.insert(symbols.lookup(name)->cloneWithoutRegions());
    }
  }
  return parts;
}

}  // namespace

void PrepareContext(mlir::MLIRContext& context) {
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
  context
      .loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect, mlir::LLVM::LLVMDialect,
                   mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
}

absl::StatusOr<std::string> PrintLlvm(mlir::ModuleOp functions) {
  llvm::LLVMContext context;
  ASSIGN_OR_RETURN(const auto module, Translate(functions, context, CreateMachine(functions)));
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  return text;
}

absl::StatusOr<std::string> PrintAssembly(mlir::ModuleOp functions) {
  return Generate(functions, LLVMAssemblyFile);
}

absl::StatusOr<Image> CompileToImage(mlir::ModuleOp functions, int threads) {
  const auto parts = Split(functions);
  std::vector<absl::StatusOr<std::string>> results(parts.size());
  emit::InParallel(parts.size(), threads,
                   [&](size_t i) { results[i] = Generate(*parts[i], LLVMObjectFile); });
  std::vector<std::string> objects;
  for (absl::StatusOr<std::string>& result : results) {
    ASSIGN_OR_RETURN(objects.emplace_back(), std::move(result));
  }
  return Link(objects);
}

}  // namespace lathe::cpu
