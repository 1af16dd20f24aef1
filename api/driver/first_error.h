#pragma once

#include <string>

#include "mlir/IR/Diagnostics.h"

namespace lathe {

// While it lives, it keeps the context's first error, as "FILE:LINE:COLUMN: cause".
class FirstError {
 public:
  // An error with no place in a text is put down to `source`.
  FirstError(mlir::MLIRContext* context, std::string source);
  const std::string& message() const { return message_; }

 private:
  std::string message_;
  mlir::ScopedDiagnosticHandler handler_;
};

}  // namespace lathe
