// A GPU through Metal 3. Its memory is the host's, so transfers are plain copies once it is idle.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "runtime/devices/device.h"
#include "runtime/devices/metal/objc.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace metal {
namespace {

// Metal's own constants. Each is an NSInteger or an NSUInteger.
constexpr int64_t kFamilyApple7 = 1007;
constexpr int64_t kFamilyMetal3 = 5001;
constexpr int64_t kLanguage3 = 3 << 16;
constexpr int64_t kSharedAndTracked = 0;
constexpr int64_t kUsageReadWrite = 3;
constexpr int64_t kDispatchConcurrent = 1;
constexpr int64_t kBarrierScopeBuffers = 1;
constexpr int64_t kStatusCompleted = 4;
constexpr int64_t kFirstSlot = 0;

// MTLSize, and NSOperatingSystemVersion.
struct Triple {
  int64_t x, y, z;
};

// The system kills a command buffer that runs for seconds. This much takes an M1 under one second
// even at a hundredth of its peak.
constexpr int64_t kBatchWork = int64_t{1} << 33;
// The GPU starts on one command buffer while the next is encoded.
constexpr size_t kBatchParts = 128;
constexpr size_t kBatchesInFlight = 16;
// Metal counts a grid's threads in 32 bits.
constexpr int64_t kPartGroups = 1 << 22;
constexpr int64_t kAlignment = 256;

struct Pipeline {
  Owned state;
  int64_t threads;
  int64_t shared_bytes;
};

// Command buffers run only once, so this is a list from which to encode them.
struct MetalRecording : Recording {
  struct Part {
    const Pipeline* pipeline;
    int64_t groups;
    std::vector<uint64_t> words;  // The first group's number, then the arguments.
  };
  std::vector<std::vector<Part>> batches;
};

class MetalDevice : public Device {
 public:
  MetalDevice(DeviceInfo info, Owned device, Owned queue)
      : info_(std::move(info)), device_(std::move(device)), queue_(std::move(queue)) {}
  ~MetalDevice() override { Drain(0).IgnoreError(); }

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    RETURN_IF_ERROR(lost_);
    const AutoreleasePool pool;
    // Metal grants more than the working set, and then fails the command buffers that use it.
    const int64_t room = info_.total_bytes - Send<int64_t>(device_.get(), "currentAllocatedSize");
    // It promises no alignment, though buffers have ours in practice.
    for (const int64_t padding : {int64_t{0}, kAlignment}) {
      if (bytes > std::min(room, info_.max_allocation) - padding) break;
      Owned buffer(Send<Id>(device_.get(), "newBufferWithLength:options:",
                            std::max<int64_t>(bytes, 4) + padding, kSharedAndTracked));
      if (!buffer) break;
      const auto start = Send<DeviceAddress>(buffer.get(), "gpuAddress");
      const int64_t lead = -start % kAlignment;
      if (lead > padding) continue;
      std::byte* host = Send<std::byte*>(buffer.get(), "contents") + lead;
      allocations_[start + lead] = {std::move(buffer), host, bytes};
      return start + lead;
    }
    return absl::ResourceExhaustedError(
        Cat("Metal is out of memory: it cannot allocate ", CeilDiv(bytes, 1 << 20), " MiB, with ",
            std::max<int64_t>(room, 0) >> 20, " MiB free and at most ", info_.max_allocation >> 20,
            " MiB in a buffer"));
  }

  void Free(DeviceAddress allocation) override {
    Wait().IgnoreError();
    allocations_.erase(allocation);
  }

  absl::Status Upload(DeviceAddress to, Bytes from) override {
    ASSIGN_OR_RETURN(std::byte * host, Reach(to, std::ssize(from)));
    std::ranges::copy(from, host);
    return absl::OkStatus();
  }

  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override {
    ASSIGN_OR_RETURN(const std::byte* host, Reach(from, std::ssize(to)));
    std::copy_n(host, to.size(), to.data());
    return absl::OkStatus();
  }

  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    ASSIGN_OR_RETURN(const std::byte* host, Reach(from, bytes));
    return Upload(to, Bytes(host, bytes));
  }

  absl::StatusOr<int64_t> Load(const Stage& stage) override {
    RETURN_IF_ERROR(lost_);
    const AutoreleasePool pool;
    const auto refuse = [&](const auto&... why) {
      return absl::FailedPreconditionError(
          Cat("Metal refuses the kernel ", stage.name, ": ", why...));
    };
    const Id source = ToString(stage.code.c_str());
    if (!source) return refuse("its code is not text");
    const Owned options(Send<Id>(Library().objc_getClass("MTLCompileOptions"), "new"));
    Send(options.get(), "setFastMathEnabled:", false);
    Send(options.get(), "setLanguageVersion:", kLanguage3);
    Id error = nullptr;  // Warnings set it too.
    const Owned library(Send<Id>(device_.get(), "newLibraryWithSource:options:error:", source,
                                 options.get(), &error));
    if (!library) return refuse("it does not compile: ", Describe(error));
    const Owned function(Send<Id>(library.get(), "newFunctionWithName:", ToString(kGpuEntry)));
    if (!function) return refuse("it has no function ", kGpuEntry);
    error = nullptr;
    Owned state(Send<Id>(device_.get(),
                         "newComputePipelineStateWithFunction:error:", function.get(), &error));
    if (!state) return refuse("it does not compile for this GPU: ", Describe(error));
    const auto allowed = Send<int64_t>(state.get(), "maxTotalThreadsPerThreadgroup");
    if (stage.threads < 1 || stage.threads > allowed || stage.scratch_bytes > kMaxSharedBytes) {
      return refuse("it needs ", stage.threads, " threads and ", stage.scratch_bytes,
                    " shared bytes in a group, and may have ", allowed, " and ", kMaxSharedBytes);
    }
    pipelines_.push_back({std::move(state), stage.threads, RoundUp(stage.scratch_bytes, 16)});
    return std::ssize(pipelines_) - 1;
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> dispatches) override {
    RETURN_IF_ERROR(lost_);
    auto recording = std::make_unique<MetalRecording>();
    auto& batches = recording->batches;
    int64_t room = 0;
    for (const Dispatch& dispatch : dispatches) {
      if (dispatch.kernel < 0 || dispatch.kernel >= std::ssize(pipelines_)) {
        return absl::InternalError(
            Cat("kernel ", dispatch.kernel, " is not loaded on ", info_.name));
      }
      const int64_t work = std::clamp<int64_t>(dispatch.work, 1, kBatchWork);
      for (int64_t first = 0; first < dispatch.groups;) {
        if (room < work || batches.back().size() == kBatchParts) {
          batches.emplace_back();
          room = kBatchWork;
        }
        const int64_t groups = std::min({dispatch.groups - first, room / work, kPartGroups});
        std::vector<uint64_t> words = dispatch.arguments;
        words.insert(words.begin(), first);
        batches.back().push_back({&pipelines_[dispatch.kernel], groups, std::move(words)});
        first += groups;
        room -= groups * work;
      }
    }
    return recording;
  }

  absl::Status Launch(Recording& recording) override {
    // Kernels follow addresses that they find in memory, so any buffer may be reached. Declaring
    // them as written also makes Metal run the command buffers one after the other.
    std::vector<Id> buffers;
    for (const auto& [address, allocation] : allocations_) {
      buffers.push_back(allocation.buffer.get());
    }
    for (const auto& batch : static_cast<MetalRecording&>(recording).batches) {
      RETURN_IF_ERROR(Drain(kBatchesInFlight - 1));
      Submit(batch, buffers);
    }
    return lost_;
  }

  absl::Status Wait() override { return Drain(0); }

 private:
  struct Allocation {
    Owned buffer;
    std::byte* host;
    int64_t bytes;
  };

  // The host's view of some device memory, once no kernel uses it.
  absl::StatusOr<std::byte*> Reach(DeviceAddress address, int64_t bytes) {
    RETURN_IF_ERROR(Wait());
    if (const auto next = allocations_.upper_bound(address); next != allocations_.begin()) {
      const auto& [start, allocation] = *std::prev(next);
      if (bytes >= 0 && bytes <= allocation.bytes &&
          address - start <= static_cast<uint64_t>(allocation.bytes - bytes)) {
        return allocation.host + (address - start);
      }
    }
    return absl::OutOfRangeError(
        Cat("a transfer of ", bytes, " bytes lies outside the memory of ", info_.name));
  }

  void Submit(std::span<const MetalRecording::Part> batch, const std::vector<Id>& buffers) {
    const AutoreleasePool pool;
    const Id commands = Send<Id>(queue_.get(), "commandBuffer");
    const Id encoder =
        Send<Id>(commands, "computeCommandEncoderWithDispatchType:", kDispatchConcurrent);
    if (!encoder) return Lose("it gives no command buffer");
    if (!buffers.empty()) {
      Send(encoder, "useResources:count:usage:", buffers.data(), buffers.size(), kUsageReadWrite);
    }
    for (const auto& [pipeline, groups, words] : batch) {
      // Metal cannot see which addresses a dispatch uses, so the order is spelled out.
      if (&words != &batch[0].words) Send(encoder, "memoryBarrierWithScope:", kBarrierScopeBuffers);
      Send(encoder, "setComputePipelineState:", pipeline->state.get());
      Send(encoder, "setBytes:length:atIndex:", words.data(), words.size() * 8, kFirstSlot);
      if (pipeline->shared_bytes > 0) {
        Send(encoder, "setThreadgroupMemoryLength:atIndex:", pipeline->shared_bytes, kFirstSlot);
      }
      Send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", Triple{groups, 1, 1},
           Triple{pipeline->threads, 1, 1});
    }
    Send(encoder, "endEncoding");
    Send(commands, "commit");
    in_flight_.emplace_back(Send<Id>(commands, "retain"));
  }

  // Waits until at most `left` command buffers are in flight.
  absl::Status Drain(size_t left) {
    for (; in_flight_.size() > left; in_flight_.pop_front()) {
      const AutoreleasePool pool;
      const Id commands = in_flight_.front().get();
      Send(commands, "waitUntilCompleted");
      if (Send<int64_t>(commands, "status") != kStatusCompleted) {
        Lose(Describe(Send<Id>(commands, "error")));
      }
    }
    return lost_;
  }

  void Lose(const std::string& why) {
    lost_.Update(absl::UnavailableError(
        Cat("the device was lost: ", why, "; run again, or pass --device cpu")));
  }

  DeviceInfo info_;
  Owned device_;
  Owned queue_;
  std::map<DeviceAddress, Allocation> allocations_;
  std::deque<Pipeline> pipelines_;  // Recordings point at them.
  std::deque<Owned> in_flight_;
  absl::Status lost_;
};

DeviceInfo Inspect(Id device, int index) {
  const Id process = Send<Id>(Library().objc_getClass("NSProcessInfo"), "processInfo");
  DeviceInfo info{Api::kMetal, index, FromString(Send<Id>(device, "name"))};
  info.driver = "macOS " + FromString(Send<Id>(process, "operatingSystemVersionString"));
  info.target = "metal:basic";
  // Older systems may not know the messages below.
  if (!Send<bool>(process, "isOperatingSystemAtLeastVersion:", Triple{13, 0, 0})) {
    info.unusable = Cat("lathe needs macOS 13 or later, and this is ", info.driver, "; update it");
    return info;
  }
  if (Send<bool>(device, "supportsFamily:", kFamilyApple7)) info.target = "metal";
  info.integrated = Send<bool>(device, "hasUnifiedMemory");
  info.total_bytes = Send<int64_t>(device, "recommendedMaxWorkingSetSize");
  info.free_bytes =
      std::max<int64_t>(0, info.total_bytes - Send<int64_t>(device, "currentAllocatedSize"));
  info.max_allocation = Send<int64_t>(device, "maxBufferLength");
  if (!info.integrated || !Send<bool>(device, "supportsFamily:", kFamilyMetal3) ||
      Send<int64_t>(device, "maxThreadgroupMemoryLength") < kMaxSharedBytes) {
    info.unusable = "lathe needs a GPU with Metal 3 and unified memory; pass --device cpu";
  }
  return info;
}

using Found = std::vector<std::pair<DeviceInfo, Owned>>;

absl::StatusOr<Found> FindDevices() {
  RETURN_IF_ERROR(LoadLibrary());
  const AutoreleasePool pool;
  // MTLCreateSystemDefaultDevice gives nothing to a program that does not link CoreGraphics.
  const Owned all(Library().MTLCopyAllDevices());
  Found found;
  for (int64_t index = 0; index < Send<int64_t>(all.get(), "count"); ++index) {
    const Id device = Send<Id>(all.get(), "objectAtIndex:", index);
    found.emplace_back(Inspect(device, index), Send<Id>(device, "retain"));
  }
  if (found.empty()) return absl::NotFoundError("Metal finds no GPU");
  return found;
}

absl::StatusOr<std::unique_ptr<Device>> Open(int index) {
  ASSIGN_OR_RETURN(Found found, FindDevices());
  if (index < 0 || index >= std::ssize(found)) {
    return absl::NotFoundError(Cat("there is no Metal device ", index, ", as Metal finds ",
                                   found.size(), "; see lathe devices"));
  }
  auto& [info, device] = found[index];
  if (!info.unusable.empty()) return absl::FailedPreconditionError(info.unusable);
  const AutoreleasePool pool;
  Owned queue(Send<Id>(device.get(), "newCommandQueue"));
  if (!queue) return absl::UnavailableError(info.name + " gives no command queue; try again");
  return std::make_unique<MetalDevice>(std::move(info), std::move(device), std::move(queue));
}

}  // namespace
}  // namespace metal

absl::StatusOr<std::vector<DeviceInfo>> ListMetalDevices() {
  ASSIGN_OR_RETURN(const metal::Found found, metal::FindDevices());
  std::vector<DeviceInfo> devices;
  for (const auto& [info, device] : found) devices.push_back(info);
  return devices;
}

absl::StatusOr<std::unique_ptr<Device>> OpenMetalDevice(int index) { return metal::Open(index); }

}  // namespace lathe
