#include "runtime/devices/vulkan/memory.h"

#include <algorithm>
#include <optional>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::vulkan {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kSharedBlockBytes = 64 << 20;
constexpr int64_t kLargestToShare = kSharedBlockBytes / 16;  // Bounds the waste at a block's end.

DeviceAddress Align(DeviceAddress address) { return (address + kAlignment - 1) & -kAlignment; }

// Vulkan lists the better of two types that both serve first.
std::optional<uint32_t> ChooseType(const Adapter& adapter, uint32_t allowed, bool for_host) {
  constexpr uint32_t kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  for (const bool choosy : {true, false}) {
    const uint32_t flags =
        for_host ? kMappable | (choosy ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : 0) : 0;
    for (uint32_t i = 0; i < adapter.memory.memoryTypeCount; ++i) {
      const VkMemoryType& type = adapter.memory.memoryTypes[i];
      if ((allowed >> i & 1) && (type.propertyFlags & flags) == flags &&
          (for_host || !choosy || type.heapIndex == adapter.heap)) {
        return i;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Memory::~Memory() {
  Destroy(staging_);
  for (const auto& [address, block] : blocks_) Destroy(block);
}

void Memory::Destroy(const Block& block) {
  vk_.vkDestroyBuffer(device_, block.buffer, nullptr);
  vk_.vkFreeMemory(device_, block.memory, nullptr);
}

// Leaves what it made in the block, even if it fails.
absl::Status Memory::Create(Block& block, bool for_host) {
  const std::string action =
      Cat("allocate ", CeilDiv(block.bytes, 1 << 20), " MiB on ", adapter_.info.name);
  VkBufferCreateInfo create = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(block.bytes),
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  VkBuffer buffer = nullptr;
  RETURN_IF_ERROR(Check(vk_.vkCreateBuffer(device_, &create, nullptr, &buffer), action));
  block.buffer = buffer;
  VkMemoryRequirements needs;
  vk_.vkGetBufferMemoryRequirements(device_, buffer, &needs);
  const std::optional<uint32_t> type = ChooseType(adapter_, needs.memoryTypeBits, for_host);
  if (!type) return Check(VK_ERROR_FEATURE_NOT_PRESENT, action);
  const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo allocate = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                         *type};
  VkDeviceMemory memory = nullptr;
  RETURN_IF_ERROR(Check(vk_.vkAllocateMemory(device_, &allocate, nullptr, &memory), action));
  block.memory = memory;
  return Check(vk_.vkBindBufferMemory(device_, buffer, memory, 0), action);
}

absl::Status Memory::CreateStaging() {
  staging_.bytes = kStagingBytes;
  RETURN_IF_ERROR(Create(staging_, /*for_host=*/true));
  return Check(vk_.vkMapMemory(device_, staging_.memory, 0, VK_WHOLE_SIZE, 0, &mapped_),
               "map memory");
}

absl::StatusOr<DeviceAddress> Memory::Allocate(int64_t bytes) {
  const DeviceInfo& info = adapter_.info;
  if (bytes < 0) return Invalid("cannot allocate ", bytes, " bytes");
  const auto exhausted = [&](int64_t limit, std::string_view kind) {
    return absl::ResourceExhaustedError(Cat(info.name, " is out of memory: ", bytes >> 20,
                                            " MiB are needed, and it has ", limit >> 20, " MiB ",
                                            kind, "; use a smaller model or context"));
  };
  if (bytes > info.max_allocation) return exhausted(info.max_allocation, "for one allocation");
  bytes = RoundUp(std::max<int64_t>(bytes, 1), 4);

  for (auto& [start, block] : blocks_) {
    DeviceAddress gap = Align(start);
    for (const auto& [address, size] : block.allocations) {
      if (gap + bytes <= address) break;
      gap = Align(address + size);
    }
    if (gap + bytes <= start + block.bytes)
      return block.allocations.emplace(gap, bytes).first->first;
  }

  // Some drivers promise more than their heap, and fail only when it is touched.
  const int64_t left = info.total_bytes - held_bytes_;
  const int64_t alone = bytes + kAlignment;
  if (alone > left) return exhausted(left, "left");
  absl::Status status;
  for (const int64_t size : {kSharedBlockBytes, alone}) {
    if (size != alone && (bytes > kLargestToShare || size > left / 4)) continue;
    Block block = {.bytes = size};
    if (status = Create(block, /*for_host=*/false); !status.ok()) {
      Destroy(block);
      if (absl::IsResourceExhausted(status)) continue;
      break;
    }
    const VkBufferDeviceAddressInfo of = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = block.buffer};
    const DeviceAddress start = vk_.vkGetBufferDeviceAddress(device_, &of);
    block.allocations[Align(start)] = bytes;
    blocks_[start] = std::move(block);
    held_bytes_ += size;
    return Align(start);
  }
  return status;
}

void Memory::Free(DeviceAddress allocation, const std::function<void()>& wait) {
  const auto found = blocks_.lower_bound(allocation);
  if (found == blocks_.end()) return;
  Block& block = found->second;
  block.allocations.erase(allocation);
  if (!block.allocations.empty()) return;
  wait();
  Destroy(block);
  held_bytes_ -= block.bytes;
  blocks_.erase(found);
}

absl::StatusOr<Memory::Place> Memory::Find(DeviceAddress address, int64_t bytes) const {
  if (const auto found = blocks_.lower_bound(address); found != blocks_.end() && bytes >= 0) {
    const auto& [start, block] = *found;
    const auto next = block.allocations.upper_bound(address);
    if (next != block.allocations.begin() &&
        address + bytes <= std::prev(next)->first + std::prev(next)->second) {
      return Place{block.buffer, address - start};
    }
  }
  return Invalid("a copy of ", bytes, " bytes lies outside the device's allocations");
}

}  // namespace lathe::vulkan
