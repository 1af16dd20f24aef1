// Runs any of lathe's passes on IR text.
#include <csignal>
#include <filesystem>

#include "api/driver/driver.h"
#include "ir/printing.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/ToolUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "support/status.h"
#include "support/text_file.h"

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

int Fail(const absl::Status& status) {
  llvm::errs() << "lathe-opt: error: " << lathe::Cat(status.message(), '\n');
  return EXIT_FAILURE;
}

absl::StatusOr<std::unique_ptr<llvm::MemoryBuffer>> Read(const std::string& name) {
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = mlir::openInputFile(name, &error);
  if (!input) return absl::NotFoundError(error);
  if (mlir::isBytecode(*input)) return input;
  const std::string title = input->getBufferIdentifier().str();
  ASSIGN_OR_RETURN(const std::string text, lathe::DecodeText(input->getBuffer().str(), title));
  return llvm::MemoryBuffer::getMemBufferCopy(text, title);
}

// A regular file is written whole or not at all.
absl::Status Write(const std::string& name, const std::string& text) {
  std::error_code error;
  if (name != "-" && !std::filesystem::is_other(name, error)) {
    return lathe::WriteTextFile(name, text);
  }
  llvm::raw_fd_ostream out(name, error);
  if (!error) {
    (out << text).flush();
    error = out.error();
    out.clear_error();
  }
  if (!error || error == std::errc::broken_pipe) return absl::OkStatus();
  return lathe::Invalid("cannot write to ", name == "-" ? "stdout" : name, ": ", error.message());
}

}  // namespace

int main(int argc, char** argv) {
  const llvm::InitLLVM process(argc, argv, /*InstallPipeSignalExitHandler=*/false);
  std::signal(SIGPIPE, SIG_IGN);
  mlir::DialectRegistry registry;
  lathe::RegisterCompiler(registry);
  const auto [from, to] =
      mlir::registerAndParseCLIOptions(argc, argv, "lathe's pass driver\n", registry);
  const auto asked = mlir::MlirOptMainConfig::createFromCLOptions();
  if (asked.shouldShowDialects() || asked.shouldListPasses() || asked.shouldEmitBytecode() ||
      asked.shouldVerifyDiagnostics()) {
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, from, to, registry));
  }
  auto input = Read(from);
  if (!input.ok()) return Fail(input.status());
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
  std::string text;
  llvm::raw_string_ostream output(text);
  const bool passed =
      succeeded(mlir::splitAndProcessBuffer(*std::move(input), process_part, output,
                                            asked.inputSplitMarker(), asked.outputSplitMarker()));
  // Of a split input, stdout gets the parts that passed in any case.
  if (passed || to == "-") {
    if (const absl::Status written = Write(to, text); !written.ok()) return Fail(written);
  }
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
