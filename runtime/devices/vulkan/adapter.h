// A physical device: what it offers, and how to switch that on.
#pragma once

#include <string>
#include <vector>

#include "runtime/devices/device.h"
#include "runtime/devices/vulkan/api.h"

namespace lathe::vulkan {

struct Adapter {
  // Never empty.
  static absl::StatusOr<std::vector<Adapter>> List(const Instance& vk);

  // With one queue, and all that `target` needs.
  absl::StatusOr<VkDevice> CreateDevice(const Instance& vk) const;

  VkPhysicalDevice handle = nullptr;
  DeviceInfo info;
  GpuTarget target;
  uint32_t queue_family = 0;
  VkPhysicalDeviceMemoryProperties memory = {};
  uint32_t heap = 0;  // The one for tensors.
  bool preserves_nan = false;
  std::string pipeline_key;  // Equal where pipelines can be reused.
};

}  // namespace lathe::vulkan
