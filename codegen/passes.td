include "mlir/Pass/PassBase.td"

def ScheduleCpu : Pass<"schedule-cpu", "::mlir::ModuleOp"> {
  let summary = "Give each kernel its schedule and workspace for a CPU";
  let options = [Option<"target", "target", "std::string", [{"x86-64-v3"}], "The CPU target">];
}
