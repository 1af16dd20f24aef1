#include "runtime/devices/cuda/driver.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "runtime/devices/cuda/architectures.h"
#include "support/status.h"

namespace lathe {
namespace cuda {
namespace {

constexpr int kOldestDriver = 11040;  // The first with all of api.h.

std::string VersionName(int version) {
  return Cat("CUDA ", version / 1000, '.', version % 1000 / 10);
}

// Such as libcuda.so.570.86.10. The API gives no finer version than CUDA's.
std::filesystem::path FileOf(auto* function) {
  Dl_info library = {};
  if (dladdr(reinterpret_cast<void*>(function), &library) == 0) return {};
  std::error_code error;
  return std::filesystem::canonical(library.dli_fname, error).filename();
}

std::pair<absl::StatusCode, const char*> CodeAndRemedy(Result result) {
  using enum absl::StatusCode;
  switch (result) {
    case Result::kOutOfMemory:
      return {kResourceExhausted, "the GPU is out of memory; close other programs that use it"};
    case Result::kNoDevice:
      return {kNotFound, "there is no NVIDIA GPU, or CUDA_VISIBLE_DEVICES hides it"};
    case Result::kStubLibrary:
      return {kNotFound, "this libcuda is the toolkit's stub; install NVIDIA's driver"};
    case Result::kSystemDriverMismatch:
      return {kFailedPrecondition, "libcuda and the kernel's driver differ in version; reboot"};
    case Result::kDeviceUnavailable:
      return {kFailedPrecondition, "another program has the GPU to itself; see nvidia-smi"};
    case Result::kUnsupportedPtxVersion:
      return {kFailedPrecondition, "the driver is too old for this code; update NVIDIA's driver"};
    case Result::kNoBinaryForGpu:
      return {kFailedPrecondition, "the code is for another GPU; compile the model for this one"};
    case Result::kJitCompilerNotFound:
      return {kFailedPrecondition,
              "libnvidia-ptxjitcompiler is missing; reinstall NVIDIA's driver"};
    case Result::kJitCompilationDisabled:
      return {kFailedPrecondition, "the driver may not compile PTX; unset CUDA_DISABLE_PTX_JIT"};
    case Result::kInvalidImage:
    case Result::kInvalidPtx:
    case Result::kNotFound:
      return {kFailedPrecondition, "the driver refuses the code; compile the model again"};
    case Result::kInvalidValue:
    case Result::kLaunchOutOfResources:
      return {kInternal, "the driver refuses the request; use another device"};
    default:
      return {kUnavailable, "the device is lost; start again, and see nvidia-smi if it recurs"};
  }
}

}  // namespace

absl::StatusOr<Driver> Driver::Open() {
  const char* path = std::getenv("LATHE_CUDA_LIBRARY");
  if (path == nullptr || *path == 0) path = "libcuda.so.1";
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::NotFoundError(Cat("no CUDA driver (", dlerror(), "); install NVIDIA's driver"));
  }
  Driver driver;
  const char* missing = nullptr;
#define LATHE_FIND(symbol, ...)                                                       \
  driver.symbol = reinterpret_cast<decltype(driver.symbol)>(dlsym(library, #symbol)); \
  if (driver.symbol == nullptr) missing = #symbol;
  LATHE_CUDA_FUNCTIONS(LATHE_FIND)
#undef LATHE_FIND
  // NVIDIA's own libraries need this of a driver, so every real one has it.
  driver.emulated = dlsym(library, "cuGetExportTable") == nullptr;

  const auto too_old = [](const std::string& why) {
    return absl::FailedPreconditionError(Cat("the CUDA driver is too old: ", why,
                                             "; update NVIDIA's", " driver to one for ",
                                             VersionName(kOldestDriver), " or later"));
  };
  if (missing != nullptr) return too_old(Cat(path, " has no ", missing));
  RETURN_IF_ERROR(driver.Check(driver.cuInit(0), "start the driver"));
  RETURN_IF_ERROR(driver.Check(driver.cuDriverGetVersion(&driver.version), "start the driver"));
  if (driver.version < kOldestDriver) return too_old("it is for " + VersionName(driver.version));
  RETURN_IF_ERROR(driver.Check(driver.cuDeviceGetCount(&driver.device_count), "count the GPUs"));
  if (driver.device_count == 0) return driver.Check(Result::kNoDevice, "find a GPU");
  return driver;
}

absl::Status Driver::Check(Result result, std::string_view action) const {
  if (!Failed(result)) return absl::OkStatus();
  const char* name = nullptr;
  const bool named = !Failed(cuGetErrorName(result, &name)) && name != nullptr;
  const auto [code, remedy] = CodeAndRemedy(result);
  return {code, Cat("CUDA could not ", action, " (",
                    named ? name : Cat("error ", static_cast<int>(result)), "): ", remedy)};
}

absl::StatusOr<DeviceInfo> Driver::Describe(int index) const {
  int device = 0, major = 0, minor = 0, integrated = 0;
  size_t bytes = 0;
  char name[256] = {};
  for (const Result result :
       {cuDeviceGet(&device, index), cuDeviceGetName(name, sizeof name - 1, device),
        cuDeviceGetAttribute(&major, Attribute::kComputeCapabilityMajor, device),
        cuDeviceGetAttribute(&minor, Attribute::kComputeCapabilityMinor, device),
        cuDeviceGetAttribute(&integrated, Attribute::kIntegrated, device),
        cuDeviceTotalMem_v2(&bytes, device)}) {
    RETURN_IF_ERROR(Check(result, Cat("describe GPU ", index)));
  }
  DeviceInfo info{Api::kCuda, index, name, Cat(VersionName(version), " in ", FileOf(cuInit))};
  info.emulated = emulated;
  info.integrated = integrated != 0;
  info.total_bytes = info.max_allocation = bytes;
  // A driver that cannot read the GPU's own PTX gets an earlier GPU's, which runs as well.
  const int sm = 10 * major + minor;
  for (const Architecture& known : kArchitectures) {
    if (known.sm <= sm && known.driver <= version) info.target = Cat("cuda:sm_", known.sm);
  }
  if (info.target.empty()) {
    info.unusable = Cat(name, " is sm_", sm, ", and CUDA kernels need sm_", kArchitectures[0].sm,
                        " or later; use Vulkan or the CPU");
  }
  return info;
}

PrimaryContext::~PrimaryContext() {
  if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease_v2(device_);
}

absl::Status PrimaryContext::Retain(DeviceInfo& info) {
  Context context = nullptr;
  size_t free = 0, total = 0;
  Result result = driver_.cuDeviceGet(&device_, info.index);
  if (!Failed(result)) result = driver_.cuDevicePrimaryCtxRetain(&context, device_);
  if (!Failed(result)) {
    context_ = context;
    result = Run([&] { return driver_.cuMemGetInfo_v2(&free, &total); });
  }
  info.free_bytes = free;
  return driver_.Check(result, "open " + info.name);
}

}  // namespace cuda

absl::StatusOr<std::vector<DeviceInfo>> ListCudaDevices() {
  ASSIGN_OR_RETURN(const cuda::Driver driver, cuda::Driver::Open());
  std::vector<DeviceInfo> devices;
  for (int index = 0; index < driver.device_count; ++index) {
    // One broken GPU must not hide the others.
    absl::StatusOr<DeviceInfo> described = driver.Describe(index);
    DeviceInfo& info = devices.emplace_back(described.value_or(DeviceInfo{Api::kCuda, index}));
    if (!info.unusable.empty()) continue;
    const absl::Status status =
        described.ok() ? cuda::PrimaryContext(driver).Retain(info) : described.status();
    info.unusable = std::string(status.message());
  }
  return devices;
}

}  // namespace lathe
