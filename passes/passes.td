include "mlir/Pass/PassBase.td"

class ModulePass<string name, string what> : Pass<name, "::mlir::ModuleOp"> {
  let summary = what;
  let dependentDialects = ["::lathe::plan::PlanDialect"];
}

def QuantizeWeights : ModulePass<"quantize-weights", "Convert matrices to a smaller format"> {
  let options = [Option<"format", "format", "std::string", [{"q8_0"}], "The format's name">];
}

def StreamExperts
    : ModulePass<"stream-experts", "Fetch each layer's routed experts, and work while they come">;

def LookAhead : ModulePass<"look-ahead", "Guess each layer's routing in the layer before">;

def FuseAttention
    : ModulePass<"fuse-attention", "Replace scores, scale, mask, softmax and mix by one kernel">;

def MergeMatmuls : ModulePass<"merge-matmuls", "Merge the matmuls that share an input">;

def FuseEpilogues
    : ModulePass<"fuse-epilogues", "Move activations, residuals, rope and appends into matmuls">;

def FusePrologues : ModulePass<"fuse-prologues", "Move norms and other producers into matmuls">;

def FuseRows : ModulePass<"fuse-rows", "Make one kernel of the row ops between other kernels">;

def PackWeights : ModulePass<"pack-weights", "Give each weight the layout that its users read"> {
  let options = [Option<"panel", "panel", "int64_t", "0",
                        "Rows to interleave for a CPU's fused matmuls; 0 leaves them as stored">,
                 Option<"gpu_panel", "gpu-panel", "int64_t", "32", "Rows to interleave on a GPU">];
}

def SplitPhases : ModulePass<"split-phases", "Turn @forward into @prefill and @decode">;

def FuseHead : ModulePass<"fuse-head", "Add @greedy, a @decode that ends in an argmax">;

def OutlineKernels : ModulePass<"outline-kernels", "Make each computing op a kernel">;

def DeduplicateKernels : ModulePass<"deduplicate-kernels", "Keep one of each distinct kernel">;

def PlanMemory : ModulePass<"plan-memory", "Turn values into buffers and calls into launches">;
