include "mlir/Pass/PassBase.td"

def ScheduleCpu : Pass<"schedule-cpu", "::mlir::ModuleOp"> {
  let summary = "Give each kernel its schedule and workspace for a CPU";
  let options = [Option<"target", "target", "std::string", [{"x86-64-v3"}], "The CPU target">,
                 Option<"plain", "plain", "bool", "false", "Give every graph op its plain form">];
}

def ScheduleGpu : Pass<"schedule-gpu", "::mlir::ModuleOp"> {
  let summary = "Give each kernel its arithmetic, schedule and workspace for a GPU";
  let options = [ListOption<"targets", "targets", "std::string", "Those of devices 1, 2, ...">,
                 Option<"attention", "attention", "std::string", [{"auto"}], "auto, tiled or matrix">,
                 Option<"plain", "plain", "bool", "false", "Give every graph op its plain form">];
}

def Place : Pass<"place", "::mlir::ModuleOp"> {
  let summary = "Put each op on its phase's device, or on the CPU if it cannot run or fit there";
  let options = [Option<"prefill", "prefill", "unsigned", "0", "Prefill's device; 0 is the CPU">,
                 Option<"decode", "decode", "unsigned", "0", "The other phases' device">,
                 Option<"f32_prefill", "f32-prefill", "bool", "false", "Round no input in prefill">,
                 Option<"cpu_experts", "cpu-experts", "bool", "false", "Keep experts on the CPU">,
                 Option<"tokens", "context", "int64_t", "0", "The tokens whose cache must fit">,
                 Option<"chunk", "chunk", "int64_t", "512", "The most rows in a step">,
                 ListOption<"memory", "memory", "int64_t", "Each GPU's bytes; 0 is no limit">,
                 ListOption<"largest", "largest", "int64_t", "And its largest allocation">];
}
