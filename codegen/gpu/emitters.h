// The three ways from a simt kernel to a device's code, which has one entry point named kGpuEntry.
// They know nothing of models, formats or schedules. Each leaves the kernel as it is, and may run
// on several threads at once, for different kernels.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/simt/simt.h"
#include "runtime/devices/gpu_target.h"

namespace lathe {

// Loads the dialects that EmitPtx needs, before any thread starts.
void PrepareContextForPtx(mlir::MLIRContext& context);
absl::StatusOr<std::string> EmitPtx(simt::KernelOp kernel, const GpuTarget& target);

// The binary module, optimised and validated.
absl::StatusOr<std::string> EmitSpirv(simt::KernelOp kernel, const GpuTarget& target);
absl::StatusOr<std::string> DisassembleSpirv(std::string_view module);

absl::StatusOr<std::string> EmitMsl(simt::KernelOp kernel, const GpuTarget& target);

}  // namespace lathe
