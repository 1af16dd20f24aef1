// The Vulkan driver: one queue, in which a barrier precedes every dispatch and copy.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "runtime/devices/vulkan/memory.h"
#include "runtime/devices/vulkan/pipelines.h"
#include "runtime/devices/vulkan/spirv.h"
#include "support/status.h"

namespace lathe {
namespace vulkan {
namespace {

// Multiply-adds in one submission. Watchdogs allow two seconds or more, which leaves room for a
// kernel that does 20 billion a second on a discrete GPU, or an eighth of that on another.
constexpr int64_t kDiscreteWork = int64_t{1} << 35;
constexpr int64_t kIntegratedWork = int64_t{1} << 32;
// Bounds the command buffers of copies that wait to be freed.
constexpr size_t kMaxCopyBatches = 64;

using Commands = std::vector<VkCommandBuffer>;

class VulkanDevice : public Device {
 public:
  VulkanDevice(std::unique_ptr<Instance> vk, Adapter adapter, VkDevice device)
      : vk_(std::move(vk)), adapter_(std::move(adapter)), device_(device) {
    vk_->vkGetDeviceQueue(device_, adapter_.queue_family, 0, &queue_);
  }

  ~VulkanDevice() override {
    Settle();
    vk_->vkDestroyCommandPool(device_, pool_, nullptr);
    pipelines_.reset();
    memory_.reset();
    vk_->vkDestroyDevice(device_, nullptr);
  }

  absl::Status Start() {
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = adapter_.queue_family};
    RETURN_IF_ERROR(Check(vk_->vkCreateCommandPool(device_, &pool, nullptr, &pool_), "start"));
    RETURN_IF_ERROR(memory_->CreateStaging());
    return pipelines_->Start();
  }

  const DeviceInfo& info() const override { return adapter_.info; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    RETURN_IF_ERROR(lost_);
    return Watch(memory_->Allocate(bytes));
  }

  void Free(DeviceAddress allocation) override {
    memory_->Free(allocation, [this] { Settle(); });
  }

  absl::Status Upload(DeviceAddress to, Bytes from) override {
    RETURN_IF_ERROR(lost_);
    while (!from.empty()) {
      ASSIGN_OR_RETURN(const Memory::Place place, memory_->Find(to, std::ssize(from)));
      const int64_t bytes = std::min(std::ssize(from), Memory::kStagingBytes);
      if (staged_ + bytes > Memory::kStagingBytes) RETURN_IF_ERROR(Wait());
      std::memcpy(memory_->staging() + staged_, from.data(), bytes);
      RETURN_IF_ERROR(AddCopy(place, {memory_->staging_buffer(), VkDeviceSize(staged_)}, bytes));
      staged_ += bytes;
      to += bytes;
      from = from.subspan(bytes);
    }
    return absl::OkStatus();
  }

  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override {
    RETURN_IF_ERROR(lost_);
    while (!to.empty()) {
      ASSIGN_OR_RETURN(const Memory::Place place, memory_->Find(from, std::ssize(to)));
      const int64_t bytes = std::min(std::ssize(to), Memory::kStagingBytes);
      // Earlier uploads have left the staging buffer by the time that this copy runs.
      RETURN_IF_ERROR(AddCopy({memory_->staging_buffer()}, place, bytes));
      Barrier(copies_.back(), VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
      RETURN_IF_ERROR(Wait());
      std::memcpy(to.data(), memory_->staging(), bytes);
      from += bytes;
      to = to.subspan(bytes);
    }
    return absl::OkStatus();
  }

  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    if (!lost_.ok() || bytes == 0) return lost_;
    ASSIGN_OR_RETURN(const Memory::Place target, memory_->Find(to, bytes));
    ASSIGN_OR_RETURN(const Memory::Place source, memory_->Find(from, bytes));
    return AddCopy(target, source, bytes);
  }

  absl::StatusOr<int64_t> Load(const Stage& stage) override {
    RETURN_IF_ERROR(lost_);
    ASSIGN_OR_RETURN(const int64_t kernel, Watch(pipelines_->Load(stage)));
    if (const std::string tables = spirv::Tables(spirv::ToWords(stage.code)); !tables.empty()) {
      ASSIGN_OR_RETURN(const DeviceAddress address, Allocate(std::ssize(tables)));
      RETURN_IF_ERROR(Upload(address, AsBytes(tables)));
      constants_[kernel] = address;
    }
    return kernel;
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> dispatches) override {
    RETURN_IF_ERROR(lost_);
    auto recording = std::make_unique<Submissions>(*this);
    Commands& commands = recording->commands;
    const int64_t budget = info().integrated ? kIntegratedWork : kDiscreteWork;
    int64_t room = 0;
    for (const Dispatch& dispatch : dispatches) {
      const VkPipeline pipeline = (*pipelines_)[dispatch.kernel];
      if (!pipeline || dispatch.groups < 0 || dispatch.groups > INT32_MAX) {
        return Invalid("cannot run ", dispatch.groups, " groups of kernel ", dispatch.kernel);
      }
      std::vector<uint64_t> arguments(dispatch.arguments.begin(), dispatch.arguments.end());
      if (constants_.contains(dispatch.kernel))
        arguments.insert(arguments.begin(), constants_[dispatch.kernel]);
      ASSIGN_OR_RETURN(const spirv::PushConstants pushed, Pass(arguments, *recording));
      const int64_t work = std::clamp<int64_t>(dispatch.work, 1, budget);
      for (int64_t first = 0; first < dispatch.groups;) {
        if (room < work) {
          RETURN_IF_ERROR(Begin(commands, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT));
          room = budget;
        }
        const int64_t count = std::min(dispatch.groups - first, room / work);
        if (first == 0) Barrier(commands.back());
        AddGroups(commands.back(), pipeline, pushed, first, first + count);
        first += count;
        room -= count * work;
      }
    }
    for (const VkCommandBuffer buffer : commands) {
      RETURN_IF_ERROR(Watch(Check(vk_->vkEndCommandBuffer(buffer), "record commands")));
    }
    return recording;
  }

  absl::Status Launch(Recording& recording) override {
    RETURN_IF_ERROR(copies_.size() < kMaxCopyBatches ? SubmitCopies() : Wait());
    for (const VkCommandBuffer buffer : static_cast<Submissions&>(recording).commands) {
      RETURN_IF_ERROR(Submit(buffer));
    }
    return absl::OkStatus();
  }

  absl::Status Wait() override {
    RETURN_IF_ERROR(SubmitCopies());
    RETURN_IF_ERROR(CheckQueue(vk_->vkQueueWaitIdle(queue_)));
    Release(copies_);
    staged_ = 0;
    return absl::OkStatus();
  }

 private:
  struct Submissions : Recording {
    explicit Submissions(VulkanDevice& owner) : device(owner) {}
    ~Submissions() override {
      device.Settle();
      device.Release(commands);
      for (const DeviceAddress table : tables) device.Free(table);
    }
    VulkanDevice& device;
    Commands commands;
    std::vector<DeviceAddress> tables;  // Of arguments.
  };

  absl::StatusOr<spirv::PushConstants> Pass(std::span<const uint64_t> arguments,
                                            Submissions& recording) {
    spirv::PushConstants pushed = {};
    const size_t count = std::min<size_t>(arguments.size(), spirv::kPushedArguments);
    std::copy_n(arguments.begin(), count, pushed.begin());
    if (const Bytes rest = std::as_bytes(arguments.subspan(count)); !rest.empty()) {
      ASSIGN_OR_RETURN(pushed.back(), Allocate(std::ssize(rest)));
      RETURN_IF_ERROR(Upload(recording.tables.emplace_back(pushed.back()), rest));
    }
    return pushed;
  }

  // Remembers a loss.
  absl::Status Watch(absl::Status status) {
    if (absl::IsUnavailable(status)) lost_ = status;
    return status;
  }
  template <typename T>
  absl::StatusOr<T> Watch(absl::StatusOr<T> result) {
    RETURN_IF_ERROR(Watch(result.status()));
    return result;
  }

  // Any failure here drops work that was promised, which is as bad as a loss.
  absl::Status CheckQueue(VkResult result) {
    if (result == VK_SUCCESS) return absl::OkStatus();
    absl::Status status = Check(result, "run commands on " + info().name);
    lost_ = absl::UnavailableError(status.message());
    return status;
  }

  // Returns when nothing is in use, even after a failure.
  void Settle() {
    if (!Wait().ok()) vk_->vkQueueWaitIdle(queue_);
  }

  absl::Status Begin(Commands& commands, VkCommandBufferUsageFlags usage) {
    const VkCommandBufferAllocateInfo one = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool_,
        .commandBufferCount = 1};
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                            .flags = usage};
    VkCommandBuffer buffer = nullptr;
    VkResult result = vk_->vkAllocateCommandBuffers(device_, &one, &buffer);
    if (result == VK_SUCCESS)
      result = vk_->vkBeginCommandBuffer(commands.emplace_back(buffer), &begin);
    return Watch(Check(result, "record commands"));
  }

  void Release(Commands& commands) {
    if (!commands.empty())
      vk_->vkFreeCommandBuffers(device_, pool_, commands.size(), commands.data());
    commands.clear();
  }

  absl::Status Submit(VkCommandBuffer buffer) {
    const VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                 .commandBufferCount = 1,
                                 .pCommandBuffers = &buffer};
    return CheckQueue(vk_->vkQueueSubmit(queue_, 1, &submit, nullptr));
  }

  static constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  static constexpr VkAccessFlags kWrites =
      VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  static constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

  void Barrier(VkCommandBuffer buffer, VkPipelineStageFlags next = kStages,
               VkAccessFlags access = kReads | kWrites) {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, access};
    vk_->vkCmdPipelineBarrier(buffer, kStages, next, 0, 1, &barrier, 0, nullptr, 0, nullptr);
  }

  // Runs the groups from `first` up to `end`, as rectangles of the grid.
  void AddGroups(VkCommandBuffer buffer, VkPipeline pipeline, const spirv::PushConstants& pushed,
                 uint32_t first, uint32_t end) {
    vk_->vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vk_->vkCmdPushConstants(buffer, pipelines_->layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                            sizeof(pushed), pushed.data());
    constexpr uint32_t kRow = spirv::kGroupsPerRow;
    while (first < end) {
      const uint32_t width = std::min(end - first, kRow - first % kRow);
      const uint32_t height = width == kRow ? (end - first) / kRow : 1;
      vk_->vkCmdDispatchBase(buffer, first % kRow, first / kRow, 0, width, height, 1);
      first += width * height;
    }
  }

  // Copies gather in one command buffer until something must follow them.
  absl::Status AddCopy(Memory::Place to, Memory::Place from, VkDeviceSize bytes) {
    if (!copying_) RETURN_IF_ERROR(Begin(copies_, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
    copying_ = true;
    Barrier(copies_.back());
    const VkBufferCopy region = {from.offset, to.offset, bytes};
    vk_->vkCmdCopyBuffer(copies_.back(), from.buffer, to.buffer, 1, &region);
    return absl::OkStatus();
  }

  absl::Status SubmitCopies() {
    if (!lost_.ok() || !std::exchange(copying_, false)) return lost_;
    RETURN_IF_ERROR(CheckQueue(vk_->vkEndCommandBuffer(copies_.back())));
    return Submit(copies_.back());
  }

  std::unique_ptr<Instance> vk_;
  Adapter adapter_;
  VkDevice device_;
  VkQueue queue_ = nullptr;
  VkCommandPool pool_ = nullptr;
  std::optional<Memory> memory_{std::in_place, *vk_, adapter_, device_};
  std::optional<Pipelines> pipelines_{std::in_place, *vk_, adapter_, device_};
  std::map<int64_t, DeviceAddress> constants_;  // The large tables of each kernel that has any.
  Commands copies_;                             // Since the last wait.
  bool copying_ = false;                        // The last of them is still open.
  int64_t staged_ = 0;                          // The bytes of the staging buffer that they read.
  absl::Status lost_;
};

}  // namespace
}  // namespace vulkan

absl::StatusOr<std::vector<DeviceInfo>> ListVulkanDevices() {
  ASSIGN_OR_RETURN(const auto vk, vulkan::Instance::Create());
  ASSIGN_OR_RETURN(const auto adapters, vulkan::Adapter::List(*vk));
  std::vector<DeviceInfo> devices;
  for (const vulkan::Adapter& adapter : adapters) devices.push_back(adapter.info);
  return devices;
}

absl::StatusOr<std::unique_ptr<Device>> OpenVulkanDevice(int index) {
  ASSIGN_OR_RETURN(auto vk, vulkan::Instance::Create());
  ASSIGN_OR_RETURN(const auto adapters, vulkan::Adapter::List(*vk));
  if (index < 0 || index >= std::ssize(adapters)) {
    return absl::NotFoundError(Cat("there is no vulkan:", index, "; `lathe devices` lists the ",
                                   adapters.size(), " that Vulkan has"));
  }
  const vulkan::Adapter& adapter = adapters[index];
  if (!adapter.info.unusable.empty()) return absl::FailedPreconditionError(adapter.info.unusable);
  ASSIGN_OR_RETURN(const VkDevice handle, adapter.CreateDevice(*vk));
  auto device = std::make_unique<vulkan::VulkanDevice>(std::move(vk), adapter, handle);
  RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace lathe
