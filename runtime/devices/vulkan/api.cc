#include "runtime/devices/vulkan/api.h"

#include <dlfcn.h>

#include <cstdlib>

#include "support/status.h"

namespace lathe::vulkan {
namespace {

// The library stays open, as drivers leave threads and exit handlers behind.
absl::StatusOr<PFN_vkGetInstanceProcAddr> OpenLoader() {
  const char* chosen = std::getenv("LATHE_VULKAN_LIBRARY");
  const char* path = chosen && *chosen ? chosen : "libvulkan.so.1";
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "vkGetInstanceProcAddr") : nullptr;
  if (entry) return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
  return absl::NotFoundError(Cat("there is no Vulkan loader (", dlerror(),
                                 "); install it (libvulkan1 on Debian) and your GPU's driver"));
}

}  // namespace

absl::Status Check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return absl::OkStatus();
  const auto failure = [&](absl::StatusCode code, std::string_view why) {
    return absl::Status(code, Cat("Vulkan could not ", action, ": ", why));
  };
  switch (result) {
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      return failure(absl::StatusCode::kResourceExhausted,
                     "out of memory; close other programs, or use a smaller model or context");
    case VK_ERROR_DEVICE_LOST:
      return failure(absl::StatusCode::kUnavailable,
                     "the device was lost; run again, or use --device cpu");
    default:
      return failure(absl::StatusCode::kFailedPrecondition,
                     Cat("VkResult ", result, "; update the GPU's driver, or use --device cpu"));
  }
}

absl::StatusOr<std::unique_ptr<Instance>> Instance::Create() {
  ASSIGN_OR_RETURN(const PFN_vkGetInstanceProcAddr find, OpenLoader());
  absl::Status too_old = absl::FailedPreconditionError(
      "the Vulkan loader is too old: lathe needs Vulkan 1.2; update it and the GPU's driver");
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  if (!create || !find(nullptr, "vkEnumerateInstanceVersion")) return too_old;

  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pApplicationName = "lathe",
                                         .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  VkInstance handle = nullptr;
  const VkResult result = create(&info, nullptr, &handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    return absl::NotFoundError("there is no Vulkan driver; install your GPU's");
  }
  RETURN_IF_ERROR(Check(result, "start"));

  auto vk = std::make_unique<Instance>();
  vk->handle = handle;
#define LATHE_FIND(name) (vk->name = reinterpret_cast<PFN_##name>(find(handle, #name)))
#define LATHE_REQUIRE(name) \
  LATHE_FIND(name);         \
  if (!vk->name) return too_old;
  LATHE_VULKAN_FUNCTIONS(LATHE_REQUIRE)
  LATHE_FIND(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  return vk;
}

Instance::~Instance() {
  if (vkDestroyInstance) vkDestroyInstance(handle, nullptr);
}

}  // namespace lathe::vulkan
