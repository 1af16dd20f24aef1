// CUDA's driver API over the interpreter. Where CUDA leaves a choice, this takes the least helpful:
// queued work runs only when something waits for it, and graph nodes in the reverse of their order.
#include "tests/ptx_interpreter/driver.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "tests/ptx_interpreter/settings.h"

namespace lathe::cuda {
namespace {

using ptx::Error;
using enum Result;

using Queue = std::vector<std::function<void()>>;

struct Node {
  std::weak_ptr<ptx::Kernel> kernel;
  ptx::Extent grid, block;
  std::vector<uint8_t> parameters;
  std::vector<size_t> dependencies;
};
using Nodes = std::vector<Node>;

// Handles are numbers that are never given twice, so a stale one is noticed.
template <class Handle, class T>
class Handles {
 public:
  Handle Add(T object) {
    static uintptr_t last = 0;
    return objects_.emplace(std::bit_cast<Handle>(++last), std::move(object)).first->first;
  }
  T& operator[](Handle handle) {
    if (!objects_.contains(handle)) throw Error{ptx::kInvalidHandle};
    return objects_.at(handle);
  }
  T Remove(Handle handle) {
    T object = std::move((*this)[handle]);
    objects_.erase(handle);
    return object;
  }
  auto begin() { return objects_.begin(); }
  auto end() { return objects_.end(); }

 private:
  std::map<Handle, T> objects_;
};

// A device's primary context.
struct Gpu {
  int users = 0;
  Result sticky = kSuccess;
  size_t used = 0;
  ptx::Memory memory;
  std::map<const uint8_t*, std::vector<uint8_t>, std::greater<>> pinned;
  Queue default_stream;
  Handles<Stream, Queue> streams;
  Handles<Module, std::shared_ptr<ptx::Module>> modules;
  Handles<Function, std::weak_ptr<ptx::Kernel>> functions;
  Handles<Link, std::string> links;  // PTX, and then its cubin.
  Handles<Graph, Nodes> graphs;
  Handles<GraphNode, std::pair<Graph, size_t>> nodes;
  Handles<GraphExec, std::shared_ptr<const Nodes>> executables;

  Queue& QueueOf(Stream stream) { return stream ? streams[stream] : default_stream; }

  void Finish(Stream stream) {
    for (const auto& work : std::exchange(QueueOf(stream), {})) work();
  }

  void FinishAll() {
    Finish(nullptr);
    for (const auto& [stream, queue] : streams) Finish(stream);
  }

  uint8_t* Bytes(Pointer address, size_t bytes, Result otherwise = ptx::kIllegalAddress) {
    uint8_t* data = memory.Find(address, bytes);
    if (!data) throw Error{otherwise, absl::StrCat("a copy of ", bytes, " bytes is out of bounds")};
    return data;
  }

  bool IsPinned(const void* address, size_t bytes) const {
    const auto* start = static_cast<const uint8_t*>(address);
    const auto block = pinned.lower_bound(start);
    if (block == pinned.end() || start >= block->first + block->second.size()) return false;
    if (start + bytes > block->first + block->second.size()) throw Error{kInvalidValue};
    return true;
  }
};

struct Driver {
  std::mutex mutex;
  bool initialised = false;
  ptx::Settings settings;
  std::ofstream log;
  std::map<std::string, int> calls;
  std::map<int, Gpu> gpus;
};
Driver& driver = *new Driver;  // Outlives the destructors that call it.
thread_local std::vector<int> current;

void Require(bool condition, Result otherwise = kInvalidValue) {
  if (!condition) throw Error{otherwise};
}

int SmOf(int device) {
  Require(device >= 0 && device < std::ssize(driver.settings.sms), ptx::kInvalidDevice);
  return driver.settings.sms[device];
}

void ReadSettings() {
  driver.settings = ptx::Settings::FromEnvironment();
  driver.log = std::ofstream(driver.settings.log, std::ios::app);
}

enum Needs { kNothing, kInit, kContext };

Result Call(std::string name, const absl::AlphaNum& detail, Needs needs,
            const std::function<void(Gpu*)>& body) {
  const std::lock_guard lock(driver.mutex);
  if (name.ends_with("_v2")) name.resize(name.size() - 3);
  Gpu* gpu = needs == kContext && !current.empty() ? &driver.gpus[current.back()] : nullptr;
  try {
    if (name == "cuInit" || name == "cuDriverGetVersion") ReadSettings();
    if (name == "cuInit") driver.calls.clear();
    driver.log << absl::StrCat(name, detail.size() ? " " : "", detail, "\n") << std::flush;
    Require(needs == kNothing || driver.initialised, ptx::kNotInitialized);
    Require(needs != kContext || (gpu && gpu->users), ptx::kInvalidContext);
    if (gpu && gpu->sticky != kSuccess) return gpu->sticky;
    const int call = ++driver.calls[name];
    for (const auto& [function, first, and_later, code] : driver.settings.failures) {
      Require(function != name || (and_later ? call < first : call != first), code);
    }
    body(gpu);
    return kSuccess;
  } catch (const Error& error) {
    if (!error.message.empty()) std::fprintf(stderr, "stand-in cuda: %s\n", error.message.c_str());
    const bool fatal = error.code >= ptx::kIllegalAddress && error.code <= ptx::kLaunchFailed &&
                       error.code != kLaunchOutOfResources;
    if (gpu && (fatal || error.code == ptx::kUnknown)) gpu->sticky = error.code;
    return error.code;
  }
}

size_t Footprint(size_t bytes) { return (bytes + 255) / 256 * 256; }
size_t FreeBytes(const Gpu& gpu) {
  return driver.settings.memory - std::min(gpu.used, driver.settings.memory);
}

Node MakeNode(Gpu& gpu, const KernelNodeParams& params) {
  Node node{gpu.functions[params.function], std::to_array(params.grid),
            std::to_array(params.block)};
  const auto kernel = node.kernel.lock();
  Require(kernel != nullptr, ptx::kInvalidHandle);
  constexpr ptx::Extent kMaxGrid = {0x7FFFFFFF, 65535, 65535}, kMaxBlock = {1024, 1024, 64};
  for (int axis = 0; axis < 3; ++axis) {
    Require(node.grid[axis] >= 1 && node.grid[axis] <= kMaxGrid[axis]);
    Require(node.block[axis] >= 1 && node.block[axis] <= kMaxBlock[axis]);
  }
  Require(node.block[0] * node.block[1] * node.block[2] <= kernel->max_threads);
  Require(!kernel->required_block[0] || node.block == kernel->required_block);
  Require(params.dynamic_shared_bytes <= ptx::kMaxSharedBytes - kernel->shared_bytes);
  Require(!params.extra && (params.arguments || kernel->parameters.empty()));
  for (size_t i = 0; i < kernel->parameters.size(); ++i) {
    const auto [offset, bytes] = kernel->parameters[i];
    node.parameters.resize(offset + bytes);
    std::memcpy(&node.parameters[offset], params.arguments[i], bytes);
  }
  return node;
}

// The last node first, but for what it depends on.
Nodes InLaunchOrder(const Nodes& nodes) {
  Nodes order;
  std::vector<bool> placed(nodes.size());
  const std::function<void(size_t)> place = [&](size_t i) {
    if (placed[i]) return;
    placed[i] = true;
    std::ranges::for_each(nodes[i].dependencies, place);
    order.push_back(nodes[i]);
  };
  for (size_t i = nodes.size(); i-- > 0;) place(i);
  return order;
}

// The interpreter has no machine code, so it asks NVIDIA's assembler.
std::string Assemble(const std::string& source, int sm) {
  Require(!driver.settings.ptxas.empty(), kJitCompilerNotFound);
  const std::string path =
      std::filesystem::temp_directory_path() / absl::StrCat("stand-in-cuda-", getpid());
  std::ofstream(path) << source;
  const std::string command = absl::StrCat("'", driver.settings.ptxas, "' --gpu-name=sm_", sm, " '",
                                           path, "' -o '", path, "'");
  // NOLINTNEXTLINE(bugprone-command-processor): the test names the program.
  const bool assembled = std::system(command.c_str()) == 0;
  std::ostringstream cubin;
  cubin << std::ifstream(path).rdbuf();
  std::filesystem::remove(path);
  Require(assembled, kInvalidPtx);
  return cubin.str();
}

}  // namespace

// The body of an export. It may use `gpu` if it needs a context, and throws its failures.
#define CALL(needs, detail, ...) \
  return Call(__func__, detail, needs, [&]([[maybe_unused]] Gpu * gpu) __VA_ARGS__)

Result cuDriverGetVersion(int* version) {
  CALL(kNothing, "", { *version = driver.settings.version; });
}

Result cuGetErrorName(Result error, const char** name) {
  static const std::map<int, const char*> names = {{0, "CUDA_SUCCESS"},
                                                   {1, "CUDA_ERROR_INVALID_VALUE"},
                                                   {2, "CUDA_ERROR_OUT_OF_MEMORY"},
                                                   {3, "CUDA_ERROR_NOT_INITIALIZED"},
                                                   {34, "CUDA_ERROR_STUB_LIBRARY"},
                                                   {46, "CUDA_ERROR_DEVICE_UNAVAILABLE"},
                                                   {100, "CUDA_ERROR_NO_DEVICE"},
                                                   {101, "CUDA_ERROR_INVALID_DEVICE"},
                                                   {200, "CUDA_ERROR_INVALID_IMAGE"},
                                                   {201, "CUDA_ERROR_INVALID_CONTEXT"},
                                                   {209, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
                                                   {218, "CUDA_ERROR_INVALID_PTX"},
                                                   {221, "CUDA_ERROR_JIT_COMPILER_NOT_FOUND"},
                                                   {222, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"},
                                                   {223, "CUDA_ERROR_JIT_COMPILATION_DISABLED"},
                                                   {400, "CUDA_ERROR_INVALID_HANDLE"},
                                                   {500, "CUDA_ERROR_NOT_FOUND"},
                                                   {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},
                                                   {701, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"},
                                                   {702, "CUDA_ERROR_LAUNCH_TIMEOUT"},
                                                   {715, "CUDA_ERROR_ILLEGAL_INSTRUCTION"},
                                                   {716, "CUDA_ERROR_MISALIGNED_ADDRESS"},
                                                   {719, "CUDA_ERROR_LAUNCH_FAILED"},
                                                   {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"},
                                                   {999, "CUDA_ERROR_UNKNOWN"}};
  CALL(kNothing, "", {
    const auto found = names.find(static_cast<int>(error));
    *name = found == names.end() ? nullptr : found->second;
    Require(*name);
  });
}

Result cuInit(unsigned flags) {
  CALL(kNothing, "", {
    Require(flags == 0);
    driver.initialised = !driver.settings.sms.empty();
    Require(driver.initialised, kNoDevice);
  });
}

Result cuDeviceGetCount(int* count) {
  CALL(kInit, "", { *count = driver.settings.sms.size(); });
}

Result cuDeviceGet(int* device, int ordinal) {
  CALL(kInit, ordinal, {
    SmOf(ordinal);
    *device = ordinal;
  });
}

Result cuDeviceGetName(char* name, int capacity, int device) {
  CALL(kInit, device, { std::snprintf(name, capacity, "Stand-in sm_%d", SmOf(device)); });
}

Result cuDeviceGetAttribute(int* value, Attribute attribute, int device) {
  CALL(kInit, static_cast<int>(attribute), {
    const std::map<Attribute, int> values = {
        {Attribute::kIntegrated, 0},
        {Attribute::kComputeCapabilityMajor, SmOf(device) / 10},
        {Attribute::kComputeCapabilityMinor, SmOf(device) % 10}};
    Require(values.contains(attribute));
    *value = values.at(attribute);
  });
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
  CALL(kInit, device, {
    SmOf(device);
    *bytes = driver.settings.memory;
  });
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  CALL(kInit, device, {
    SmOf(device);
    ++driver.gpus[device].users;
    *context = std::bit_cast<Context>(intptr_t{device} + 1);
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  CALL(kInit, device, {
    Require(driver.gpus[device].users > 0, ptx::kInvalidContext);
    if (--driver.gpus[device].users == 0) driver.gpus.erase(device);
  });
}

Result cuCtxPushCurrent_v2(Context context) {
  CALL(kInit, "", {
    const int device = std::bit_cast<intptr_t>(context) - 1;
    Require(driver.gpus[device].users > 0, ptx::kInvalidContext);
    current.push_back(device);
  });
}

Result cuCtxPopCurrent_v2(Context* context) {
  CALL(kInit, "", {
    Require(!current.empty(), ptx::kInvalidContext);
    if (context) *context = std::bit_cast<Context>(intptr_t{current.back()} + 1);
    current.pop_back();
  });
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  CALL(kContext, "", {
    *free = FreeBytes(*gpu);
    *total = driver.settings.memory;
  });
}

Result cuMemAlloc_v2(Pointer* address, size_t bytes) {
  CALL(kContext, bytes, {
    Require(bytes > 0);
    Require(bytes <= FreeBytes(*gpu), kOutOfMemory);
    *address = gpu->memory.Allocate(bytes);
    gpu->used += Footprint(bytes);
  });
}

Result cuMemFree_v2(Pointer address) {
  CALL(kContext, "", {
    gpu->FinishAll();
    const size_t bytes = gpu->memory.Free(address);
    Require(bytes || !address);
    gpu->used -= Footprint(bytes);
  });
}

Result cuMemAllocHost_v2(void** address, size_t bytes) {
  CALL(kContext, bytes, {
    Require(bytes <= size_t{1} << 32, kOutOfMemory);
    std::vector<uint8_t> block(bytes, ptx::kPoison);
    uint8_t* start = block.data();
    gpu->pinned[start] = std::move(block);
    *address = start;
  });
}

Result cuMemFreeHost(void* address) {
  CALL(kContext, "", {
    gpu->FinishAll();
    Require(gpu->pinned.erase(static_cast<uint8_t*>(address)) || !address);
  });
}

// Pinned memory is read when the copy runs, and other memory at once.
Result cuMemcpyHtoDAsync_v2(Pointer to, const void* from, size_t bytes, Stream stream) {
  CALL(kContext, bytes, {
    if (bytes == 0) return;
    gpu->Bytes(to, bytes, kInvalidValue);
    std::string staged;
    if (!gpu->IsPinned(from, bytes)) staged.assign(static_cast<const char*>(from), bytes);
    gpu->QueueOf(stream).emplace_back([=, staged = std::move(staged)] {
      std::memcpy(gpu->Bytes(to, bytes), staged.empty() ? from : staged.data(), bytes);
    });
  });
}

// Only a copy to pinned memory returns before it is done.
Result cuMemcpyDtoHAsync_v2(void* to, Pointer from, size_t bytes, Stream stream) {
  CALL(kContext, bytes, {
    if (bytes == 0) return;
    gpu->Bytes(from, bytes, kInvalidValue);
    const bool pinned = gpu->IsPinned(to, bytes);
    gpu->QueueOf(stream).emplace_back([=] { std::memcpy(to, gpu->Bytes(from, bytes), bytes); });
    if (!pinned) gpu->Finish(stream);
  });
}

Result cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, size_t bytes, Stream stream) {
  CALL(kContext, bytes, {
    if (bytes == 0) return;
    for (const Pointer address : {to, from}) gpu->Bytes(address, bytes, kInvalidValue);
    if (to < from + bytes && from < to + bytes)
      throw Error{kInvalidValue, "a copy overlaps itself"};
    gpu->QueueOf(stream).emplace_back(
        [=] { std::memcpy(gpu->Bytes(to, bytes), gpu->Bytes(from, bytes), bytes); });
  });
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  CALL(kContext, "", {
    Require(flags <= kStreamNonBlocking);
    *stream = gpu->streams.Add({});
  });
}

Result cuStreamSynchronize(Stream stream) {
  CALL(kContext, "", { gpu->Finish(stream); });
}

Result cuStreamDestroy_v2(Stream stream) {
  CALL(kContext, "", {
    for (const auto& work : gpu->streams.Remove(stream)) work();
  });
}

Result cuModuleLoadDataEx(Module* module, const void* image, unsigned count, JitOption* options,
                          void** values) {
  CALL(kContext, "", {
    const auto* source = static_cast<const char*>(image);
    Require(source);
    std::map<JitOption, void*> given;
    for (unsigned i = 0; i < count; ++i) given[options[i]] = values[i];
    try {
      auto loaded = std::make_shared<ptx::Module>(
          ptx::Load(source, SmOf(current.back()), driver.settings.newest_ptx, gpu->memory));
      for (ptx::Kernel& kernel : loaded->kernels) {
        for (const auto& [text, sabotage] : driver.settings.sabotages) {
          if (std::strstr(source, text.c_str())) kernel.sabotage = sabotage;
        }
      }
      *module = gpu->modules.Add(std::move(loaded));
    } catch (const Error& error) {
      if (auto* log = static_cast<char*>(given[JitOption::kErrorLogBuffer])) {
        std::snprintf(log, std::bit_cast<size_t>(given[JitOption::kErrorLogBufferSizeBytes]), "%s",
                      error.message.c_str());
      }
      throw;
    }
  });
}

Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  CALL(kContext, name, {
    const std::shared_ptr<ptx::Module>& owner = gpu->modules[module];
    const auto kernel = std::ranges::find(owner->kernels, name, &ptx::Kernel::name);
    Require(kernel != owner->kernels.end(), kNotFound);
    *function = gpu->functions.Add(std::shared_ptr<ptx::Kernel>(owner, &*kernel));
  });
}

Result cuModuleUnload(Module module) {
  CALL(kContext, "", {
    gpu->FinishAll();
    const auto loaded = gpu->modules.Remove(module);
    for (const Pointer variable : loaded->variables) gpu->memory.Free(variable);
  });
}

Result cuLinkCreate_v2(unsigned count, JitOption*, void**, Link* link) {
  CALL(kContext, "", {
    Require(count == 0);
    *link = gpu->links.Add({});
  });
}

Result cuLinkAddData_v2(Link link, JitInput type, void* data, size_t bytes, const char*,
                        unsigned count, JitOption*, void**) {
  CALL(kContext, "", {
    const auto* source = static_cast<const char*>(data);
    Require(type == JitInput::kPtx && count == 0 && bytes > 0 && source[bytes - 1] == 0);
    gpu->links[link] = source;
  });
}

Result cuLinkComplete(Link link, void** cubin, size_t* bytes) {
  CALL(kContext, "", {
    std::string& code = gpu->links[link];
    code = Assemble(code, SmOf(current.back()));
    *cubin = code.data();
    *bytes = code.size();
  });
}

Result cuLinkDestroy(Link link) {
  CALL(kContext, "", { gpu->links.Remove(link); });
}

Result cuGraphCreate(Graph* graph, unsigned flags) {
  CALL(kContext, "", {
    Require(flags == 0);
    *graph = gpu->graphs.Add({});
  });
}

Result cuGraphAddKernelNode(GraphNode* node, Graph graph, const GraphNode* dependencies,
                            size_t count, const KernelNodeParams* params) {
  CALL(kContext, "", {
    Node added = MakeNode(*gpu, *params);
    for (const GraphNode dependency : std::span(dependencies, count)) {
      const auto [owner, index] = gpu->nodes[dependency];
      Require(owner == graph && std::ranges::count(added.dependencies, index) == 0);
      added.dependencies.push_back(index);
    }
    Nodes& nodes = gpu->graphs[graph];
    *node = gpu->nodes.Add({graph, nodes.size()});
    nodes.push_back(std::move(added));
  });
}

Result cuGraphInstantiateWithFlags(GraphExec* exec, Graph graph, unsigned long long flags) {
  CALL(kContext, "", {
    Require(flags == 0);
    *exec = gpu->executables.Add(std::make_shared<Nodes>(InLaunchOrder(gpu->graphs[graph])));
  });
}

Result cuGraphDestroy(Graph graph) {
  CALL(kContext, "", { gpu->graphs.Remove(graph); });
}

Result cuGraphLaunch(GraphExec exec, Stream stream) {
  CALL(kContext, "", {
    gpu->QueueOf(stream).emplace_back([gpu, nodes = gpu->executables[exec]] {
      for (const Node& node : *nodes) {
        const auto kernel = node.kernel.lock();
        if (!kernel) throw Error{ptx::kLaunchFailed, "a graph has outlived its module"};
        driver.log << "kernel " << kernel->title << '\n';
        ptx::Launch(*kernel, node.grid, node.block, node.parameters, gpu->memory);
      }
    });
  });
}

Result cuGraphExecDestroy(GraphExec exec) {
  CALL(kContext, "", { gpu->executables.Remove(exec); });
}

}  // namespace lathe::cuda
