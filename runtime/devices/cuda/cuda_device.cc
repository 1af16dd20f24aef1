// One NVIDIA GPU as a device: all work goes in order through one stream.
#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "runtime/devices/cuda/driver.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace cuda {
namespace {

constexpr size_t kStagingBytes = 8 << 20;

struct GraphRecording final : Recording {
  GraphRecording(const Driver& driver, const PrimaryContext& context)
      : driver(driver), context(context) {}
  // The driver lets launches that are under way finish.
  ~GraphRecording() override {
    if (graph != nullptr) context.Run([this] { return driver.cuGraphExecDestroy(graph); });
  }

  const Driver& driver;
  const PrimaryContext& context;
  GraphExec graph = nullptr;  // Null if there is nothing to run.
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const Driver& driver, DeviceInfo info) : driver_(driver), info_(std::move(info)) {}

  ~CudaDevice() override {
    if (stream_ == nullptr) return;
    context_.Run([this] {
      Drain();
      for (const DeviceAddress address : allocations_) driver_.cuMemFree_v2(address);
      for (const Loaded& kernel : kernels_) driver_.cuModuleUnload(kernel.module);
      if (staging_ != nullptr) driver_.cuMemFreeHost(staging_);
      return driver_.cuStreamDestroy_v2(stream_);
    });
  }

  absl::Status Start() {
    RETURN_IF_ERROR(context_.Retain(info_));
    return Call("open " + info_.name, [this] {
      const Result result = driver_.cuStreamCreate(&stream_, kStreamNonBlocking);
      return Failed(result) ? result : driver_.cuMemAllocHost_v2(&staging_, kStagingBytes);
    });
  }

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    Pointer address = 0;
    RETURN_IF_ERROR(Call(Cat("allocate ", CeilDiv(bytes, 1 << 20), " MiB"), [&] {
      return driver_.cuMemAlloc_v2(&address, std::max<int64_t>(bytes, 1));
    }));
    allocations_.insert(address);
    return address;
  }

  void Free(DeviceAddress allocation) override {
    if (allocations_.erase(allocation) == 0) return;
    Wait().IgnoreError();  // A loss is remembered, and the next call reports it.
    context_.Run([&] { return driver_.cuMemFree_v2(allocation); });
  }

  // Copies go through pinned memory, so a step's small uploads need not wait for the GPU.
  absl::Status Upload(DeviceAddress to, Bytes from) override {
    return Staged("upload", from.size(), [&](size_t done, std::byte* staged, size_t bytes) {
      std::memcpy(staged, from.data() + done, bytes);
      return driver_.cuMemcpyHtoDAsync_v2(to + done, staged, bytes, stream_);
    });
  }

  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override {
    return Staged("download", to.size(), [&](size_t done, std::byte* staged, size_t bytes) {
      Result result = driver_.cuMemcpyDtoHAsync_v2(staged, from + done, bytes, stream_);
      if (!Failed(result)) result = Drain();
      if (!Failed(result)) std::memcpy(to.data() + done, staged, bytes);
      return result;
    });
  }

  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    if (bytes == 0) return lost_;
    return Call("copy", [&] { return driver_.cuMemcpyDtoDAsync_v2(to, from, bytes, stream_); });
  }

  absl::StatusOr<int64_t> Load(const Stage& stage) override {
    Loaded kernel{.threads = static_cast<unsigned>(stage.threads)};
    char log[1024] = {};
    absl::Status status = Call("load " + stage.name, [&] {
      JitOption options[] = {JitOption::kErrorLogBuffer, JitOption::kErrorLogBufferSizeBytes};
      void* values[] = {log, std::bit_cast<void*>(sizeof log - 1)};
      Result result = driver_.cuModuleLoadDataEx(&kernel.module, stage.code.c_str(),
                                                 std::size(options), options, values);
      if (Failed(result)) return result;
      result = driver_.cuModuleGetFunction(&kernel.function, kernel.module, kGpuEntry);
      if (Failed(result)) driver_.cuModuleUnload(kernel.module);
      return result;
    });
    if (!status.ok()) {
      const std::string_view cause(log, std::strcspn(log, "\n"));
      if (cause.empty()) return status;
      return absl::Status(status.code(), Cat(status.message(), " (", cause, ")"));
    }
    kernels_.push_back(kernel);
    return std::ssize(kernels_) - 1;
  }

  absl::StatusOr<std::string> MachineCode(const Stage& stage) override {
    std::string code = stage.code;
    RETURN_IF_ERROR(Call("compile " + stage.name, [&] {
      Link link = nullptr;
      Result result = driver_.cuLinkCreate_v2(0, nullptr, nullptr, &link);
      if (Failed(result)) return result;
      result = driver_.cuLinkAddData_v2(link, JitInput::kPtx, code.data(), code.size() + 1,
                                        stage.name.c_str(), 0, nullptr, nullptr);
      void* cubin = nullptr;
      size_t bytes = 0;
      if (!Failed(result)) result = driver_.cuLinkComplete(link, &cubin, &bytes);
      if (!Failed(result)) code.assign(static_cast<const char*>(cubin), bytes);
      driver_.cuLinkDestroy(link);
      return result;
    }));
    return code;
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> dispatches) override {
    auto recording = std::make_unique<GraphRecording>(driver_, context_);
    RETURN_IF_ERROR(Call("build a graph", [&] {
      Graph graph = nullptr;
      Result result = driver_.cuGraphCreate(&graph, 0);
      if (Failed(result)) return result;
      GraphNode last = nullptr;
      for (const Dispatch& dispatch : dispatches) {
        if (!Failed(result) && dispatch.groups > 0) result = Append(graph, last, dispatch);
      }
      if (!Failed(result) && last != nullptr) {
        result = driver_.cuGraphInstantiateWithFlags(&recording->graph, graph, 0);
      }
      driver_.cuGraphDestroy(graph);
      return result;
    }));
    return recording;
  }

  absl::Status Launch(Recording& recording) override {
    const GraphExec graph = static_cast<GraphRecording&>(recording).graph;
    if (graph == nullptr) return lost_;
    return Call("launch a graph", [&] { return driver_.cuGraphLaunch(graph, stream_); });
  }

  absl::Status Wait() override {
    return Call("finish its work", [this] { return Drain(); });
  }

 private:
  struct Loaded {
    Module module = nullptr;
    Function function = nullptr;
    unsigned threads = 0;
  };

  template <typename Calls>
  absl::Status Call(std::string_view action, const Calls& calls) {
    RETURN_IF_ERROR(lost_);
    absl::Status status = driver_.Check(context_.Run(calls), action);
    if (absl::IsUnavailable(status)) lost_ = status;
    return status;
  }

  Result Drain() {
    const Result result = driver_.cuStreamSynchronize(stream_);
    if (!Failed(result)) staged_bytes_ = 0;
    return result;
  }

  // Hands `copy` each piece of a transfer, with staging memory that the stream is not using.
  template <typename CopyPiece>
  absl::Status Staged(std::string_view action, size_t total, const CopyPiece& copy) {
    return Call(action, [&] {
      Result result = Result::kSuccess;
      for (size_t done = 0; done < total && !Failed(result); done += kStagingBytes) {
        const size_t bytes = std::min(total - done, kStagingBytes);
        if (staged_bytes_ + bytes > kStagingBytes) result = Drain();
        if (Failed(result)) break;
        std::byte* staged = static_cast<std::byte*>(staging_) + staged_bytes_;
        staged_bytes_ += RoundUp(bytes, 256);
        result = copy(done, staged, bytes);
      }
      return result;
    });
  }

  // A grid's first axis holds 2^31 - 1 groups, so none is ever folded.
  Result Append(Graph graph, GraphNode& last, const Dispatch& dispatch) {
    if (static_cast<size_t>(dispatch.kernel) >= kernels_.size()) return Result::kInvalidValue;
    // The driver copies as many as the kernel declares, and of an i32 the low half.
    std::vector<uint64_t> values = dispatch.arguments;
    std::vector<void*> addresses;
    for (uint64_t& value : values) addresses.push_back(&value);
    const Loaded& kernel = kernels_[dispatch.kernel];
    KernelNodeParams node{.function = kernel.function, .arguments = addresses.data()};
    node.grid[0] = dispatch.groups;
    node.block[0] = kernel.threads;
    const GraphNode before = last;
    return driver_.cuGraphAddKernelNode(&last, graph, before ? &before : nullptr, before ? 1 : 0,
                                        &node);
  }

  const Driver driver_;
  PrimaryContext context_{driver_};
  DeviceInfo info_;
  absl::Status lost_;
  Stream stream_ = nullptr;
  void* staging_ = nullptr;
  size_t staged_bytes_ = 0;
  std::set<DeviceAddress> allocations_;
  std::vector<Loaded> kernels_;
};

}  // namespace
}  // namespace cuda

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int index) {
  ASSIGN_OR_RETURN(const cuda::Driver driver, cuda::Driver::Open());
  if (index < 0 || index >= driver.device_count) {
    return absl::NotFoundError(Cat("there is no CUDA device ", index, "; the driver has ",
                                   driver.device_count, ", which `lathe devices` lists"));
  }
  ASSIGN_OR_RETURN(DeviceInfo info, driver.Describe(index));
  if (!info.unusable.empty()) return absl::FailedPreconditionError(info.unusable);
  auto device = std::make_unique<cuda::CudaDevice>(driver, std::move(info));
  RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace lathe
