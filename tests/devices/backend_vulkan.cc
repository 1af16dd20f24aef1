#include "tests/devices/simt_compiler.h"
#include "tests/vulkan/lavapipe.h"

namespace lathe {

Backend TheBackend() {
  const std::string bare = "hide:VK_KHR_shader_integer_dot_product";
  return {SimtCompiler(EmitSpirv),
          {{"vulkan_dot", Lavapipe{}, "vulkan:dot"},
           {"vulkan_bare_width_4", Lavapipe{.subgroup = 4, .faults = bare}, "vulkan"},
           {"vulkan_matrix", Lavapipe{.conda = true}, "vulkan:dot:8x8x8/8"}},
          ListVulkanDevices,
          OpenVulkanDevice};
}

}  // namespace lathe
