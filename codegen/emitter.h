// Functions and constants of the generated code.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/builder.h"
#include "mlir/IR/SymbolTable.h"

namespace lathe::emit {

// The instructions that a function may use.
struct InstructionSet {
  std::vector<std::string> features;  // In LLVM's spelling.
  std::string tune;                   // The CPU whose latencies LLVM schedules for.
  bool portable = false;              // Special instructions are replaced by their definitions.
  std::string suffix;                 // Sets its subroutines apart from those of another set.

  bool Has(std::string_view feature) const;
};

// While one exists, the functions of codegen/builder.h add to its module.
class Emitter {
 public:
  Emitter(mlir::ModuleOp module, InstructionSet instructions);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();

  static Emitter& Current();
  mlir::OpBuilder& builder() { return builder_; }
  const InstructionSet& instructions() const { return instructions_; }

  using Body = llvm::function_ref<void(const Vals& parameters)>;
  // Does nothing if the module has a function of that name.
  void Define(const std::string& name, std::span<const Type> parameters, Body body);
  // The address of a constant array.
  Val Table(std::span<const float> values);
  // The address of a copy of the value, in the frame of the function that is being defined.
  Val OnStack(Val value);

 private:
  mlir::SymbolTable symbols_;
  mlir::OpBuilder builder_;
  InstructionSet instructions_;
  Emitter* outer_;
};

// Calls a function, defining it first if this is its first use. Kernels share their inner loops
// this way, which keeps compiling quick. The name must tell all that the body depends on.
void Subroutine(const std::string& name, const Vals& arguments, Emitter::Body body);

mlir::Type ToMlir(Type type);

}  // namespace lathe::emit
