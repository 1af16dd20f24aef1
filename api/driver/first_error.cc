#include "api/driver/first_error.h"

#include "support/status.h"

namespace lathe {

FirstError::FirstError(mlir::MLIRContext* context, std::string source)
    : handler_(context, [this, source = std::move(source)](mlir::Diagnostic& diagnostic) {
        if (!message_.empty() || diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error)
          return;
        auto at = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
        message_ =
            at ? Cat(at.getFilename().str(), ':', at.getLine(), ':', at.getColumn()) : source;
        message_ += Cat(": ", diagnostic.str());
      }) {}

}  // namespace lathe
