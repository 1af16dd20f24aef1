// The part of CUDA's driver API that lathe uses, declared here so that building needs no toolkit.
// Symbols carry the version that has these signatures; all exist from CUDA 11.4 on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lathe::cuda {

enum class Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kStubLibrary = 34,
  kDeviceUnavailable = 46,
  kNoDevice = 100,
  kInvalidImage = 200,
  kNoBinaryForGpu = 209,
  kInvalidPtx = 218,
  kJitCompilerNotFound = 221,
  kUnsupportedPtxVersion = 222,
  kJitCompilationDisabled = 223,
  kNotFound = 500,
  kLaunchOutOfResources = 701,
  kSystemDriverMismatch = 803,
};

constexpr bool Failed(Result result) { return result != Result::kSuccess; }

enum class Attribute : int {
  kIntegrated = 18,
  kComputeCapabilityMajor = 75,
  kComputeCapabilityMinor = 76,
};

enum class JitOption : int { kErrorLogBuffer = 5, kErrorLogBufferSizeBytes = 6 };

enum class JitInput : int { kPtx = 1 };

inline constexpr unsigned kStreamNonBlocking = 1;

using Pointer = uint64_t;
using Context = struct CUctx_st*;
using Stream = struct CUstream_st*;
using Module = struct CUmod_st*;
using Function = struct CUfunc_st*;
using Link = struct CUlinkState_st*;
using Graph = struct CUgraph_st*;
using GraphNode = struct CUgraphNode_st*;
using GraphExec = struct CUgraphExec_st*;

// CUDA_KERNEL_NODE_PARAMS_v1.
struct KernelNodeParams {
  Function function = nullptr;
  unsigned grid[3] = {1, 1, 1};
  unsigned block[3] = {1, 1, 1};
  unsigned dynamic_shared_bytes = 0;
  void** arguments = nullptr;  // The address of each.
  void** extra = nullptr;
};

// X(symbol, parameters...). Each returns a Result.
#define LATHE_CUDA_FUNCTIONS(X)                                                                \
  X(cuDriverGetVersion, int* version)                                                          \
  X(cuGetErrorName, Result error, const char** name)                                           \
  X(cuInit, unsigned flags)                                                                    \
  X(cuDeviceGetCount, int* count)                                                              \
  X(cuDeviceGet, int* device, int ordinal)                                                     \
  X(cuDeviceGetName, char* name, int capacity, int device)                                     \
  X(cuDeviceGetAttribute, int* value, Attribute attribute, int device)                         \
  X(cuDeviceTotalMem_v2, size_t* bytes, int device)                                            \
  X(cuDevicePrimaryCtxRetain, Context* context, int device)                                    \
  X(cuDevicePrimaryCtxRelease_v2, int device)                                                  \
  X(cuCtxPushCurrent_v2, Context context)                                                      \
  X(cuCtxPopCurrent_v2, Context* context)                                                      \
  X(cuMemGetInfo_v2, size_t* free, size_t* total)                                              \
  X(cuMemAlloc_v2, Pointer* address, size_t bytes)                                             \
  X(cuMemFree_v2, Pointer address)                                                             \
  X(cuMemAllocHost_v2, void** address, size_t bytes)                                           \
  X(cuMemFreeHost, void* address)                                                              \
  X(cuMemcpyHtoDAsync_v2, Pointer to, const void* from, size_t bytes, Stream stream)           \
  X(cuMemcpyDtoHAsync_v2, void* to, Pointer from, size_t bytes, Stream stream)                 \
  X(cuMemcpyDtoDAsync_v2, Pointer to, Pointer from, size_t bytes, Stream stream)               \
  X(cuStreamCreate, Stream* stream, unsigned flags)                                            \
  X(cuStreamSynchronize, Stream stream)                                                        \
  X(cuStreamDestroy_v2, Stream stream)                                                         \
  X(cuModuleLoadDataEx, Module* module, const void* image, unsigned count, JitOption* options, \
    void** values)                                                                             \
  X(cuModuleGetFunction, Function* function, Module module, const char* name)                  \
  X(cuModuleUnload, Module module)                                                             \
  X(cuLinkCreate_v2, unsigned count, JitOption* options, void** values, Link* link)            \
  X(cuLinkAddData_v2, Link link, JitInput type, void* data, size_t bytes, const char* name,    \
    unsigned count, JitOption* options, void** values)                                         \
  X(cuLinkComplete, Link link, void** cubin, size_t* bytes)                                    \
  X(cuLinkDestroy, Link link)                                                                  \
  X(cuGraphCreate, Graph* graph, unsigned flags)                                               \
  X(cuGraphAddKernelNode, GraphNode* node, Graph graph, const GraphNode* dependencies,         \
    size_t count, const KernelNodeParams* params)                                              \
  X(cuGraphInstantiateWithFlags, GraphExec* exec, Graph graph, unsigned long long flags)       \
  X(cuGraphDestroy, Graph graph)                                                               \
  X(cuGraphLaunch, GraphExec exec, Stream stream)                                              \
  X(cuGraphExecDestroy, GraphExec exec)

}  // namespace lathe::cuda
