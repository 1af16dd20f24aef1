// Loads a program's kernels, and trusts a GPU's only once they have agreed with their twins there.
// Of a kernel and its rivals, it takes the fastest.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/compile_cache.h"
#include "runtime/workspace.h"

namespace lathe {

class SlotCache;

struct TrustedKernels {
  std::vector<LoadedKernel> kernels;  // Of Program::kernels, those that are launched.
  std::vector<Decision> evidence;     // See Engine::evidence.
};

// `slots` is null if the experts are resident.
absl::StatusOr<TrustedKernels> LoadKernels(const Program& program, DeviceSet& devices,
                                           std::span<const DeviceAddress> weights, SlotCache* slots,
                                           const CompileCache& verdicts);

}  // namespace lathe
