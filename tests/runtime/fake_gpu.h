// A GPU whose kernels are C++ functions. It counts what it is asked, fails on request, and fails
// the test if the runtime breaks a rule of runtime/devices/device.h.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/devices/device.h"

namespace lathe {

// Outlives its device.
struct GpuBench {
  DeviceInfo info = {.api = Api::kVulkan,
                     .name = "Fake",
                     .driver = "1",
                     .target = "vulkan:dot",
                     .max_allocation = 1 << 30};
  // Is asked before each call that can fail, by the method's name. "Load" has the stage's after it.
  std::function<absl::Status(const std::string& call)> fault;

  std::map<std::string, int> calls;
  int64_t uploaded = 0;  // Bytes.
  int64_t downloaded = 0;
  int recordings = 0;  // That exist now.

  void Forget() {
    calls.clear();
    uploaded = downloaded = 0;
  }
};

std::vector<std::unique_ptr<Device>> FakeGpus(std::span<GpuBench> benches);

// One task per row, and two tasks to a group.
Stage FakeStage(std::string name, CpuKernel function);

}  // namespace lathe
