// Compiles only if runtime/devices/cuda/api.h agrees with NVIDIA's header.
#define __CUDA_API_VERSION_INTERNAL  // Declares every exported symbol under its own name.
#include <cuda.h>

#include <type_traits>

#include "runtime/devices/cuda/api.h"

namespace lathe::cuda {

// The type that cuda.h has for one of ours.
template <typename T>
struct Theirs : std::type_identity<T> {};
template <typename T>
using TheirType = typename Theirs<T>::type;
template <typename T>
struct Theirs<T*> : std::type_identity<TheirType<T>*> {};
template <typename T>
struct Theirs<const T> : std::type_identity<const TheirType<T>> {};
template <typename R, typename... Parameters>
struct Theirs<R(Parameters...)> : std::type_identity<TheirType<R>(TheirType<Parameters>...)> {};

#define SAME_TYPE(ours, theirs)                        \
  template <>                                          \
  struct Theirs<ours> : std::type_identity<theirs> {}; \
  static_assert(sizeof(ours) == sizeof(theirs))
SAME_TYPE(Result, CUresult);
SAME_TYPE(Attribute, CUdevice_attribute);
SAME_TYPE(JitOption, CUjit_option);
SAME_TYPE(JitInput, CUjitInputType);
SAME_TYPE(KernelNodeParams, CUDA_KERNEL_NODE_PARAMS_v1);
SAME_TYPE(Pointer, size_t);  // Linux has two 64-bit types, and cuda.h uses both.
SAME_TYPE(CUdeviceptr, size_t);

#define SAME_SIGNATURE(symbol, ...) \
  static_assert(std::is_same_v<TheirType<Result(__VA_ARGS__)>, TheirType<decltype(::symbol)>>);
LATHE_CUDA_FUNCTIONS(SAME_SIGNATURE)

#define SAME_FIELD(ours, theirs) \
  static_assert(offsetof(KernelNodeParams, ours) == offsetof(CUDA_KERNEL_NODE_PARAMS_v1, theirs))
SAME_FIELD(function, func);
SAME_FIELD(grid, gridDimX);
SAME_FIELD(block, blockDimX);
SAME_FIELD(dynamic_shared_bytes, sharedMemBytes);
SAME_FIELD(arguments, kernelParams);
SAME_FIELD(extra, extra);

#define SAME(ours, theirs) static_assert(static_cast<int>(ours) == (theirs))
SAME(Result::kSuccess, CUDA_SUCCESS);
SAME(Result::kInvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME(Result::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME(Result::kStubLibrary, CUDA_ERROR_STUB_LIBRARY);
SAME(Result::kDeviceUnavailable, CUDA_ERROR_DEVICE_UNAVAILABLE);
SAME(Result::kNoDevice, CUDA_ERROR_NO_DEVICE);
SAME(Result::kInvalidImage, CUDA_ERROR_INVALID_IMAGE);
SAME(Result::kNoBinaryForGpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
SAME(Result::kInvalidPtx, CUDA_ERROR_INVALID_PTX);
SAME(Result::kJitCompilerNotFound, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
SAME(Result::kUnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
SAME(Result::kJitCompilationDisabled, CUDA_ERROR_JIT_COMPILATION_DISABLED);
SAME(Result::kNotFound, CUDA_ERROR_NOT_FOUND);
SAME(Result::kLaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
SAME(Result::kSystemDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
SAME(Attribute::kIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED);
SAME(Attribute::kComputeCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(Attribute::kComputeCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(JitOption::kErrorLogBuffer, CU_JIT_ERROR_LOG_BUFFER);
SAME(JitOption::kErrorLogBufferSizeBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
SAME(JitInput::kPtx, CU_JIT_INPUT_PTX);
SAME(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);

}  // namespace lathe::cuda
