// Runs any of lathe's passes on IR text.
#include "api/driver/driver.h"
#include "ir/printing.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/ToolUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

namespace {

// Runs last, so that a dump comes out as `lathe inspect` prints it, with its names and labels.
struct PrintLabelled : mlir::PassWrapper<PrintLabelled, mlir::OperationPass<>> {
  explicit PrintLabelled(std::string* text) : text(text) {}

  void runOnOperation() override {
    if (lathe::HasLabels(getOperation())) *text += lathe::PrintOp(getOperation());
    markAllAnalysesPreserved();
  }

  std::string* text;
};

}  // namespace

int main(int argc, char** argv) {
  const llvm::InitLLVM process(argc, argv);
  mlir::DialectRegistry registry;
  lathe::RegisterCompiler(registry);
  const auto [from, to] =
      mlir::registerAndParseCLIOptions(argc, argv, "lathe's pass driver\n", registry);
  const auto asked = mlir::MlirOptMainConfig::createFromCLOptions();
  if (asked.shouldShowDialects() || asked.shouldListPasses() || asked.shouldEmitBytecode() ||
      asked.shouldVerifyDiagnostics()) {
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, from, to, registry));
  }
  std::string error;
  auto input = mlir::openInputFile(from, &error);
  const auto output = input ? mlir::openOutputFile(to, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << '\n';
    return EXIT_FAILURE;
  }
  const auto process_part = [&](std::unique_ptr<llvm::MemoryBuffer> part, llvm::raw_ostream& out) {
    std::string labelled;
    std::string plain;
    llvm::raw_string_ostream plain_stream(plain);
    mlir::MlirOptMainConfig config = asked;
    config.splitInputFile("").setPassPipelineSetupFn([&](mlir::PassManager& passes) {
      const mlir::LogicalResult result = asked.setupPassPipeline(passes);
      passes.addPass(std::make_unique<PrintLabelled>(&labelled));
      return result;
    });
    const mlir::LogicalResult result =
        mlir::MlirOptMain(plain_stream, std::move(part), registry, config);
    out << (labelled.empty() ? plain : labelled);
    return result;
  };
  if (failed(mlir::splitAndProcessBuffer(std::move(input), process_part, output->os(),
                                         asked.inputSplitMarker(), asked.outputSplitMarker()))) {
    return EXIT_FAILURE;
  }
  output->keep();
  return EXIT_SUCCESS;
}
