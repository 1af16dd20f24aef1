// A device's memory. Small allocations share blocks, as a device may allow only 4,096 of its own.
#pragma once

#include <functional>
#include <map>

#include "runtime/devices/vulkan/adapter.h"

namespace lathe::vulkan {

class Memory {
 public:
  static constexpr int64_t kStagingBytes = 16 << 20;

  struct Place {
    VkBuffer buffer = nullptr;
    VkDeviceSize offset = 0;
  };

  Memory(const Instance& vk, const Adapter& adapter, VkDevice device)
      : vk_(vk), adapter_(adapter), device_(device) {}
  Memory(const Memory&) = delete;
  ~Memory();

  // The one buffer that the host reads and writes.
  absl::Status CreateStaging();
  VkBuffer staging_buffer() const { return staging_.buffer; }
  std::byte* staging() const { return static_cast<std::byte*>(mapped_); }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes);
  // Calls `wait` before it gives a block back.
  void Free(DeviceAddress allocation, const std::function<void()>& wait);
  // Fails unless one allocation holds all the bytes.
  absl::StatusOr<Place> Find(DeviceAddress address, int64_t bytes) const;

 private:
  struct Block {
    VkBuffer buffer = nullptr;
    VkDeviceMemory memory = nullptr;
    int64_t bytes = 0;
    std::map<DeviceAddress, int64_t> allocations;
  };

  absl::Status Create(Block& block, bool for_host);
  void Destroy(const Block& block);

  const Instance& vk_;
  const Adapter& adapter_;
  VkDevice device_;
  std::map<DeviceAddress, Block, std::greater<>> blocks_;
  int64_t held_bytes_ = 0;
  Block staging_;
  void* mapped_ = nullptr;
};

}  // namespace lathe::vulkan
