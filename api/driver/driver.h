// The compiler's front door: a checkpoint in, a program or IR text out. It hides MLIR.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "ir/view.h"
#include "lathe/options.h"
#include "runtime/devices/gpu_target.h"
#include "runtime/program.h"

namespace mlir {
class DialectRegistry;
}

namespace lathe {

struct Transcript;

// Adds lathe's dialects, and makes its passes known by name.
void RegisterCompiler(mlir::DialectRegistry& registry);

// Takes the code of LLVM and MLIR out of resident memory, until they are used again.
void ReleaseCompiler();

// The GPUs to compile for. With none, all runs on the CPU.
struct Placement {
  struct Gpu {
    GpuTarget target;
    // The bytes that weights, caches and buffers may take, and the largest single weight. What
    // passes these goes to the CPU. Zero is no limit.
    int64_t memory = 0;
    int64_t max_allocation = 0;
  };
  std::vector<Gpu> gpus;  // Decode's first. Program::gpus has the same order.
  int64_t prefill = 0;    // Devices, as Kernel::device counts them.
  int64_t decode = 0;
  int64_t context = 0;  // The tokens whose cache must fit in `memory`.
  int64_t chunk = 0;    // Likewise the most rows in a step. Zero is the usual count.
};

// A weight that may be quantized: a stack of one or more matrices.
struct GraphMatrix {
  std::string name;
  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t width = 0;
  bool table = false;  // Its rows are looked up.
};

class Compilation {
 public:
  // Checks the options and the checkpoint's tensors, and builds the graph or reads `options.ir`.
  // `options.target` is the CPU's. Of `prefill_mode` this applies the arithmetic: f32 in prefill's
  // matmuls and attention with "cpu-f32" or "device-f32". The caller has placed prefill to match.
  static absl::StatusOr<Compilation> Import(const Checkpoint& checkpoint,
                                            const CompileOptions& options,
                                            const Placement& placement = {});
  Compilation(Compilation&&) noexcept;
  Compilation& operator=(Compilation&&) noexcept;
  ~Compilation();

  // Everything that the program depends on: graph, options, target and this compiler's build.
  std::string CacheKey() const;

  // Those of the imported graph, in the order of their first use.
  std::vector<GraphMatrix> Matrices() const;

  // Receives the IR after import and after each pass, under a name such as "03-fuse-attention".
  using Observer = std::function<void(std::string_view name, std::string_view text)>;

  // Each of these starts again from the imported graph. With a small `memory`, as in RunOptions,
  // fewer threads generate the code.
  absl::StatusOr<Program> Compile(const Observer& observer = nullptr,
                                  Transcript* transcript = nullptr, int64_t memory = 0) const;
  // `stage` is "import", "graph", "kernel", "plan", "llvm" or "asm" (the CPU's code), or "simt",
  // "ptx", "spirv" or "msl" (a GPU's).
  absl::StatusOr<std::string> Print(std::string_view stage, const View& view = {}) const;

 private:
  struct State;
  explicit Compilation(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
