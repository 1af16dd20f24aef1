#pragma once

#include "codegen/gpu/emitters.h"
#include "tests/devices/backend.h"

namespace lathe {

// Backend::compile for one of the emitters, such as SimtCompiler(EmitMsl).
decltype(Backend::compile) SimtCompiler(decltype(&EmitPtx) emit,
                                        void (*prepare)(mlir::MLIRContext&) = nullptr);

}  // namespace lathe
