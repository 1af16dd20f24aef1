// A device's kernels, and the cache on disk that spares the driver from compiling them again.
#pragma once

#include <vector>

#include "runtime/devices/vulkan/adapter.h"
#include "support/cache_folder.h"

namespace lathe::vulkan {

class Pipelines {
 public:
  Pipelines(const Instance& vk, const Adapter& adapter, VkDevice device)
      : vk_(vk), adapter_(adapter), device_(device) {}
  Pipelines(const Pipelines&) = delete;
  ~Pipelines();

  absl::Status Start();
  absl::StatusOr<int64_t> Load(const Stage& stage);

  VkPipelineLayout layout() const { return layout_; }
  // Null if Load never gave this number.
  VkPipeline operator[](uint64_t kernel) const {
    return kernel < all_.size() ? all_[kernel] : nullptr;
  }

 private:
  void Save();

  const Instance& vk_;
  const Adapter& adapter_;
  VkDevice device_;
  VkPipelineLayout layout_ = nullptr;
  VkPipelineCache cache_ = nullptr;
  CacheFolder folder_;
  uint64_t saved_hash_ = 0;
  std::vector<VkPipeline> all_;
};

}  // namespace lathe::vulkan
