// The compiler's front door: a checkpoint in, a program or IR text out. It hides MLIR.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "lathe/options.h"
#include "runtime/program.h"

namespace mlir {
class DialectRegistry;
}

namespace lathe {

// Adds lathe's dialects, and makes its passes known by name.
void RegisterCompiler(mlir::DialectRegistry& registry);

class Compilation {
 public:
  // Checks the options and the checkpoint's tensors, and builds the graph. Takes milliseconds.
  static absl::StatusOr<Compilation> Import(const Checkpoint& checkpoint,
                                            const CompileOptions& options);
  Compilation(Compilation&&) noexcept;
  Compilation& operator=(Compilation&&) noexcept;
  ~Compilation();

  // Everything that the program depends on: graph, options, target and this compiler's build.
  std::string CacheKey() const;

  // Receives the IR after import and after each pass, under a name such as "03-fuse-attention".
  using Observer = std::function<void(std::string_view name, std::string_view text)>;

  // Each of these starts again from the imported graph.
  absl::StatusOr<Program> Compile(const Observer& observer = nullptr) const;
  // `stage` is "import", "graph", "kernel", "plan", "llvm" or "asm".
  absl::StatusOr<std::string> Print(std::string_view stage) const;

 private:
  struct State;
  explicit Compilation(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
