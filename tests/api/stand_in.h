// A GPU for the tests of the public API.
#pragma once

#include <map>

#include "tests/api/tiny_model.h"

namespace lathe {

// Makes the API's stand-in the only GPU, for as long as it lives.
class StandIn {
 public:
  explicit StandIn(const std::string& api) {
    const std::map<std::string, std::pair<const char*, const char*>> libraries = {
        {"cuda", {"LATHE_CUDA_LIBRARY", "libcuda.so.1"}},
        {"vulkan", {"LATHE_VULKAN_LIBRARY", "libvulkan-stand-in.so"}},
        {"metal", {"LATHE_METAL_LIBRARY", "libmetal-shim.so"}}};
    Folder();
    variable_ = libraries.at(api).first;
    const fs::path folder = fs::canonical("/proc/self/exe").parent_path() / "../stand-ins";
    setenv(variable_, (folder / libraries.at(api).second).c_str(), 1);
    setenv("VK_DRIVER_FILES", "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json", 1);
  }
  ~StandIn() {
    setenv(variable_, "/nonexistent", 1);
    unsetenv("STAND_IN_CUDA_FAULT");
  }

 private:
  const char* variable_;
};

}  // namespace lathe
