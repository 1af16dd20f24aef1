// Runs any of lathe's passes on IR text.
#include "api/driver.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  lathe::RegisterCompiler(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "lathe's pass driver\n", registry));
}
