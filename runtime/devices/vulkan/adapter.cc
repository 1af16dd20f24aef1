#include "runtime/devices/vulkan/adapter.h"

#include <algorithm>
#include <functional>
#include <set>
#include <tuple>

#include "support/status.h"

// NOLINTBEGIN(bugprone-invalid-enum-default-initialization): the driver fills these in.
namespace lathe::vulkan {
namespace {

constexpr const char* kDot = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
constexpr const char* kMatrix = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
constexpr const char* kWidth = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;

// The same structures ask what a device has and say what to enable.
struct Features {
  Features(bool with_dot, bool with_matrix) {
    Chain(all, core);
    if (with_dot) Chain(all, dot);
    if (with_matrix) Chain(all, matrix);
    if (with_matrix) Chain(all, width);
  }
  Features(const Features&) = delete;

  std::vector<VkBool32*> ForMatrices() {
    return {&matrix.cooperativeMatrix,          &core.vulkanMemoryModel,
            &core.vulkanMemoryModelDeviceScope, &core.shaderFloat16,
            &width.subgroupSizeControl,         &width.computeFullSubgroups};
  }

  VkPhysicalDeviceFeatures2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan12Features core = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceSubgroupSizeControlFeatures width = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
};

// The largest that the schedules can use, if any.
GpuTarget::MatrixUnit BestMatrixUnit(const Instance& vk, VkPhysicalDevice device) {
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceSubgroupSizeControlProperties widths = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  Chain(all, widths);
  vk.vkGetPhysicalDeviceProperties2(device, &all);
  const uint32_t width = std::min(std::max(32U, widths.minSubgroupSize), widths.maxSubgroupSize);
  const auto list = vk.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR;
  if (!list || !(widths.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
      uint64_t{width} * widths.maxComputeWorkgroupSubgroups < kMaxGroupThreads) {
    return {};
  }
  constexpr int kF16 = 0;
  constexpr int kF32 = 1;
  constexpr int kSubgroupScope = 3;
  GpuTarget::MatrixUnit best;
  for (const auto& offer : Enumerate<VkCooperativeMatrixPropertiesKHR>(
           std::bind_front(list, device), {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR})) {
    const GpuTarget::MatrixUnit unit = {int(offer.MSize), int(offer.NSize), int(offer.KSize),
                                        int(width)};
    if (offer.AType == kF16 && offer.BType == kF16 && offer.CType == kF32 &&
        offer.ResultType == kF32 && offer.scope == kSubgroupScope &&
        !offer.saturatingAccumulation &&
        GpuTarget::Parse(GpuTarget{.api = Api::kVulkan, .matrix = unit}.Name()).ok() &&
        unit.m * unit.n * unit.k > best.m * best.n * best.k) {
      best = unit;
    }
  }
  return best;
}

void DescribeMemory(const Instance& vk, bool has_budget, Adapter& adapter) {
  VkPhysicalDeviceMemoryProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  if (has_budget) Chain(all, budget);
  vk.vkGetPhysicalDeviceMemoryProperties2(adapter.handle, &all);
  adapter.memory = all.memoryProperties;
  // An integrated GPU may call only a small part of the memory that it reaches local.
  const std::span heaps(adapter.memory.memoryHeaps, adapter.memory.memoryHeapCount);
  const auto best = std::ranges::max_element(heaps, {}, [&](const VkMemoryHeap& heap) {
    return std::tuple(adapter.info.integrated || heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT,
                      heap.size);
  });
  const uint32_t heap = adapter.heap = best - heaps.begin();
  const auto total = adapter.info.total_bytes = static_cast<int64_t>(best->size);
  const auto left = static_cast<int64_t>(budget.heapBudget[heap] - budget.heapUsage[heap]);
  adapter.info.free_bytes = has_budget ? std::clamp<int64_t>(left, 0, total) : total;
}

// Fills in the adapter. Returns what the device lacks, if anything.
std::string Describe(const Instance& vk, Adapter& adapter) {
  const VkPhysicalDevice device = adapter.handle;
  DeviceInfo& info = adapter.info;
  VkPhysicalDeviceProperties basic;
  vk.vkGetPhysicalDeviceProperties(device, &basic);
  info.name = basic.deviceName;
  info.software = basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  info.integrated = info.software || basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  info.driver = Cat("Vulkan ", VK_API_VERSION_MAJOR(basic.apiVersion), '.',
                    VK_API_VERSION_MINOR(basic.apiVersion));
  if (basic.apiVersion < VK_API_VERSION_1_2) return Cat("Vulkan 1.2, and has ", info.driver);

  std::set<std::string> extensions;
  for (const auto& extension : Enumerate<VkExtensionProperties>(
           std::bind_front(vk.vkEnumerateDeviceExtensionProperties, device, nullptr))) {
    extensions.insert(extension.extensionName);
  }
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffers = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = INT64_MAX};
  Chain(all, v11);
  Chain(all, v12);
  if (extensions.contains(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) Chain(all, buffers);
  vk.vkGetPhysicalDeviceProperties2(device, &all);
  info.driver = Cat(v12.driverName, ' ', v12.driverInfo, ", build ", basic.driverVersion);
  adapter.preserves_nan = v12.shaderSignedZeroInfNanPreserveFloat32;
  adapter.pipeline_key = Cat(basic.vendorID, ' ', basic.deviceID, ' ', info.driver, ' ',
                             AsText(std::as_bytes(std::span(basic.pipelineCacheUUID))));
  DescribeMemory(vk, extensions.contains(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME), adapter);
  // The margin leaves room to align an allocation.
  info.max_allocation = std::min<uint64_t>({v11.maxMemoryAllocationSize, buffers.maxBufferSize,
                                            static_cast<uint64_t>(info.total_bytes)}) /
                            256 * 256 -
                        256;

  Features has(extensions.contains(kDot),
               extensions.contains(kMatrix) && extensions.contains(kWidth));
  vk.vkGetPhysicalDeviceFeatures2(device, &has.all);
  adapter.target.integer_dot = has.dot.shaderIntegerDotProduct;
  if (std::ranges::all_of(has.ForMatrices(), [](const VkBool32* on) { return *on; })) {
    adapter.target.matrix = BestMatrixUnit(vk, device);
  }

  // A family without graphics leaves the display responsive.
  const auto families = Enumerate<VkQueueFamilyProperties>(
      std::bind_front(vk.vkGetPhysicalDeviceQueueFamilyProperties, device));
  const auto family = std::ranges::max_element(families, {}, [](const auto& one) {
    return std::tuple(one.queueFlags & VK_QUEUE_COMPUTE_BIT,
                      ~one.queueFlags & VK_QUEUE_GRAPHICS_BIT);
  });
  adapter.queue_family = family - families.begin();
  if (families.empty() || !(family->queueFlags & VK_QUEUE_COMPUTE_BIT)) return "a compute queue";
  if (!has.core.bufferDeviceAddress) return "buffer device addresses";
  const VkPhysicalDeviceLimits& limits = basic.limits;
  if (std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) <
          kMaxGroupThreads ||
      limits.maxComputeSharedMemorySize < kMaxSharedBytes) {
    return Cat("workgroups of ", kMaxGroupThreads, " threads and ", kMaxSharedBytes, " bytes");
  }
  return "";
}

}  // namespace

absl::StatusOr<std::vector<Adapter>> Adapter::List(const Instance& vk) {
  std::vector<Adapter> adapters;
  for (const VkPhysicalDevice handle :
       Enumerate<VkPhysicalDevice>(std::bind_front(vk.vkEnumeratePhysicalDevices, vk.handle))) {
    if (!handle) continue;  // The listing failed halfway.
    Adapter adapter = {.handle = handle,
                       .info = {.api = Api::kVulkan, .index = static_cast<int>(adapters.size())},
                       .target = {.api = Api::kVulkan}};
    if (const std::string lack = Describe(vk, adapter); !lack.empty()) {
      adapter.info.unusable = Cat(adapter.info.name, " or its driver is too old: it needs ", lack,
                                  "; update the driver, or use another device");
    }
    adapter.info.target = adapter.target.Name();
    adapters.push_back(std::move(adapter));
  }
  if (!adapters.empty()) return adapters;
  return absl::NotFoundError("no Vulkan driver found a device; install your GPU's driver");
}

absl::StatusOr<VkDevice> Adapter::CreateDevice(const Instance& vk) const {
  Features wanted(target.integer_dot, target.has_matrix());
  wanted.core.bufferDeviceAddress = true;
  wanted.dot.shaderIntegerDotProduct = true;
  for (VkBool32* feature : wanted.ForMatrices()) *feature = target.has_matrix();
  std::vector<const char*> extensions;
  if (target.integer_dot) extensions.push_back(kDot);
  if (target.has_matrix()) extensions.insert(extensions.end(), {kMatrix, kWidth});

  const float priority = 0.5;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo create = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &wanted.all,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = uint32_t(extensions.size()),
                                     .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  RETURN_IF_ERROR(Check(vk.vkCreateDevice(handle, &create, nullptr, &device), "open " + info.name));
  return device;
}

}  // namespace lathe::vulkan
// NOLINTEND(bugprone-invalid-enum-default-initialization)
