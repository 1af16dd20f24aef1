// Stands between lathe and the system's Vulkan loader. It turns the validation layer on, keeps a
// log, and injects faults. Each new instance reads the variables, and restarts the counts.
//
// STAND_IN_VULKAN_LOG names a file. It gets "validating" for each instance, "validation: TEXT" for
// each warning or error, the name of each call that can be made to fail, and a few facts.
//
// STAND_IN_VULKAN_FAULT is a list, with `;` between, of:
//   hardware            the device poses as a discrete GPU
//   old                 it has only Vulkan 1.1
//   loose-floats        it cannot promise infinities and NaN
//   hide:EXTENSION      it lacks this
//   memory:BYTES        its heaps have this size
//   wrong-dot           each packed dot product takes its first operand twice
//   fail:FUNCTION:N:R   call N, from 1, returns the VkResult R; with N+, so does every later one
#include <dlfcn.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

#include "runtime/devices/vulkan/spirv.h"

namespace {

namespace spirv = lathe::spirv;

std::string faults;
std::map<std::string, int> calls;
std::map<std::string, PFN_vkVoidFunction> real;
std::map<VkInstance, VkDebugUtilsMessengerEXT> messengers;

#define REAL(name) reinterpret_cast<PFN_##name>(real.at(#name))
#define FIND(instance, name) reinterpret_cast<PFN_##name>(Find(instance, #name))

PFN_vkVoidFunction Find(VkInstance instance, const char* name) {
  static void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
  static void* find = loader ? dlsym(loader, "vkGetInstanceProcAddr") : nullptr;
  return find ? reinterpret_cast<PFN_vkGetInstanceProcAddr>(find)(instance, name) : nullptr;
}

void Log(const std::string& line) {
  if (const char* path = std::getenv("STAND_IN_VULKAN_LOG")) {
    std::ofstream(path, std::ios::app) << line + '\n';
  }
}

bool Has(const std::string& fault) { return faults.find(';' + fault + ';') != faults.npos; }

// What follows the prefix in the fault that has it.
std::istringstream After(const std::string& prefix) {
  const size_t at = faults.find(';' + prefix);
  return std::istringstream(at == faults.npos ? "" : faults.substr(at + 1 + prefix.size()));
}

VkResult Enter(const std::string& function) {
  Log(function);
  const int call = ++calls[function];
  std::istringstream fault = After("fail:" + function + ':');
  int first = 0;
  int result = 0;
  if (!(fault >> first)) return VK_SUCCESS;
  const bool later_too = fault.get() == '+' && fault.get() == ':';
  fault >> result;
  return call == first || (later_too && call > first) ? static_cast<VkResult>(result) : VK_SUCCESS;
}

VkBool32 OnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                   const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  Log(std::string("validation: ") + data->pMessage);
  return VK_FALSE;
}

VkResult CreateInstance(const VkInstanceCreateInfo* asked, const VkAllocationCallbacks* allocator,
                        VkInstance* instance) {
  const char* list = std::getenv("STAND_IN_VULKAN_FAULT");
  faults = std::string(";") + (list ? list : "") + ';';
  calls.clear();
  if (const VkResult fault = Enter("vkCreateInstance")) return fault;

  const char* layer = "VK_LAYER_KHRONOS_validation";
  const char* extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                              VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const auto hazards = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  // With this cache the layer would skip the modules that an earlier run has seen.
  const auto cache = VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT;
  const VkValidationFeaturesEXT features = {
      VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, asked->pNext, 1, &hazards, 1, &cache};
  const VkInstanceCreateInfo info = {
      asked->sType, &features, asked->flags, asked->pApplicationInfo, 1, &layer, 2, extensions};
  if (const VkResult result = FIND(nullptr, vkCreateInstance)(&info, allocator, instance)) {
    return result;
  }
  const VkDebugUtilsMessengerCreateInfoEXT listen = {
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = OnMessage};
  const VkResult result = FIND(*instance, vkCreateDebugUtilsMessengerEXT)(
      *instance, &listen, nullptr, &messengers[*instance]);
  if (result == VK_SUCCESS) Log("validating");
  return result;
}

void DestroyInstance(VkInstance instance, const VkAllocationCallbacks* allocator) {
  FIND(instance, vkDestroyDebugUtilsMessengerEXT)(instance, messengers.at(instance), nullptr);
  REAL(vkDestroyInstance)(instance, allocator);
}

void GetProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(device, properties);
  if (Has("hardware")) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (Has("old")) properties->apiVersion = VK_API_VERSION_1_1;
}

void GetProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  REAL(vkGetPhysicalDeviceProperties2)(device, properties);
  for (auto* link = static_cast<VkBaseOutStructure*>(properties->pNext); link; link = link->pNext) {
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES) {
      Log("subgroup " +
          std::to_string(
              reinterpret_cast<VkPhysicalDeviceVulkan11Properties*>(link)->subgroupSize));
    }
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES &&
        Has("loose-floats")) {
      reinterpret_cast<VkPhysicalDeviceVulkan12Properties*>(link)
          ->shaderSignedZeroInfNanPreserveFloat32 = false;
    }
  }
}

void GetMemory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* properties) {
  REAL(vkGetPhysicalDeviceMemoryProperties2)(device, properties);
  if (VkDeviceSize bytes = 0; After("memory:") >> bytes) {
    for (VkMemoryHeap& heap : properties->memoryProperties.memoryHeaps) heap.size = bytes;
  }
}

VkResult ListExtensions(VkPhysicalDevice device, const char* layer, uint32_t* count,
                        VkExtensionProperties* extensions) {
  const VkResult result =
      REAL(vkEnumerateDeviceExtensionProperties)(device, layer, count, extensions);
  const auto hidden = [](const auto& one) { return Has(std::string("hide:") + one.extensionName); };
  if (extensions) *count = std::remove_if(extensions, extensions + *count, hidden) - extensions;
  return result;
}

VkResult CreateShader(VkDevice device, const VkShaderModuleCreateInfo* asked,
                      const VkAllocationCallbacks* allocator, VkShaderModule* shader) {
  if (const VkResult fault = Enter("vkCreateShaderModule")) return fault;
  const bool wrong_dot = Has("wrong-dot");
  const spirv::Words code =
      spirv::Rewrite({asked->pCode, asked->pCode + asked->codeSize / 4},
                     [&](spirv::Words& out, uint32_t op, std::span<const uint32_t> operands) {
                       spirv::Append(out, op, operands);
                       if (op == spv::OpSDot && wrong_dot) out.end()[-2] = operands[2];
                       if (op == spv::OpExecutionMode &&
                           operands[1] == spv::ExecutionModeSignedZeroInfNanPreserve) {
                         Log("preserves NaN");
                       }
                     });
  VkShaderModuleCreateInfo info = *asked;
  info.pCode = code.data();
  return REAL(vkCreateShaderModule)(device, &info, allocator, shader);
}

VkResult CreateCache(VkDevice device, const VkPipelineCacheCreateInfo* info,
                     const VkAllocationCallbacks* allocator, VkPipelineCache* cache) {
  if (const VkResult fault = Enter("vkCreatePipelineCache")) return fault;
  if (info->initialDataSize > 0) Log("reuses pipelines");
  return REAL(vkCreatePipelineCache)(device, info, allocator, cache);
}

template <typename Function>
PFN_vkVoidFunction Erase(Function* function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

// Only logs the call, and fails it on request.
#define WATCH(name)                                                         \
  {#name, Erase(static_cast<PFN_##name>([](auto... arguments) -> VkResult { \
     const VkResult fault = Enter(#name);                                   \
     return fault ? fault : REAL(name)(arguments...);                       \
   }))}

const std::map<std::string, PFN_vkVoidFunction>& Hooks() {
  static const std::map<std::string, PFN_vkVoidFunction> kHooks = {
      {"vkCreateInstance", Erase(CreateInstance)},
      {"vkDestroyInstance", Erase(DestroyInstance)},
      {"vkGetPhysicalDeviceProperties", Erase(GetProperties)},
      {"vkGetPhysicalDeviceProperties2", Erase(GetProperties2)},
      {"vkGetPhysicalDeviceMemoryProperties2", Erase(GetMemory)},
      {"vkEnumerateDeviceExtensionProperties", Erase(ListExtensions)},
      {"vkCreateShaderModule", Erase(CreateShader)},
      {"vkCreatePipelineCache", Erase(CreateCache)},
      WATCH(vkEnumeratePhysicalDevices),
      WATCH(vkCreateDevice),
      WATCH(vkCreateCommandPool),
      WATCH(vkCreatePipelineLayout),
      WATCH(vkCreateBuffer),
      WATCH(vkAllocateMemory),
      WATCH(vkMapMemory),
      WATCH(vkCreateComputePipelines),
      WATCH(vkAllocateCommandBuffers),
      WATCH(vkBeginCommandBuffer),
      WATCH(vkEndCommandBuffer),
      WATCH(vkQueueSubmit),
      WATCH(vkQueueWaitIdle)};
  return kHooks;
}

}  // namespace

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction function = Find(instance, name);
  if (!function || !Hooks().contains(name)) return function;
  real[name] = function;
  return Hooks().at(name);
}
