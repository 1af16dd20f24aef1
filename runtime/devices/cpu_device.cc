#include "runtime/devices/cpu_device.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "runtime/devices/cpu_features.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr size_t kLeadingArguments = 3;  // Rows, span and pages.

struct CpuRecording final : Recording {
  std::vector<Dispatch> dispatches;
};

}  // namespace

DeviceInfo CpuDevice::Describe() {
  const int64_t machine = MachineMemoryBytes();
  const int64_t memory = std::min(machine, ReadContainerLimits().memory_bytes.value_or(machine));
  return {.name = HostCpuName(),
          .target = "host",
          .integrated = true,
          .total_bytes = memory,
          .free_bytes = memory,
          .max_allocation = memory};
}

absl::StatusOr<std::unique_ptr<CpuDevice>> CpuDevice::Open(std::string_view code, int threads,
                                                           int64_t memory) {
  auto device = std::make_unique<CpuDevice>();
  device->info_ = std::make_shared<DeviceInfo>(Describe());
  DeviceInfo& info = *device->info_;
  info.total_bytes = info.free_bytes = info.max_allocation = memory;
  device->code_ = code;
  ASSIGN_OR_RETURN(device->pool_, ThreadPool::Create(threads));
  return device;
}

std::unique_ptr<CpuDevice> CpuDevice::Beside(std::string_view code) const {
  auto device = std::make_unique<CpuDevice>();
  device->info_ = info_;
  device->code_ = code;
  device->pool_ = pool_;
  return device;
}

void CpuDevice::LimitGrowth(int64_t bytes) {
  info_->total_bytes += bytes - info_->free_bytes;
  info_->free_bytes = bytes;
}

absl::StatusOr<DeviceAddress> CpuDevice::Allocate(int64_t bytes) {
  if (bytes > info_->free_bytes) {
    return absl::ResourceExhaustedError(Cat("the limit is ", info_->total_bytes >> 20, " MiB, and ",
                                            (info_->total_bytes - info_->free_bytes) >> 20,
                                            " MiB are in use"));
  }
  ASSIGN_OR_RETURN(Mapping memory, Mapping::ForData(bytes));
  const DeviceAddress address = AddressOf(memory.data());
  blocks_[address] = {std::move(memory), bytes};
  info_->free_bytes -= bytes;
  return address;
}

void CpuDevice::Free(DeviceAddress allocation) {
  if (const auto block = blocks_.extract(allocation)) info_->free_bytes += block.mapped().bytes;
}

absl::Status CpuDevice::Upload(DeviceAddress to, Bytes from) {
  return Copy(to, AddressOf(from.data()), std::ssize(from));
}

absl::Status CpuDevice::Download(std::span<std::byte> to, DeviceAddress from) {
  return Copy(AddressOf(to.data()), from, std::ssize(to));
}

absl::Status CpuDevice::Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) {
  if (bytes > 0) std::memmove(PointerTo(to), PointerTo(from), bytes);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CpuDevice::Load(const Stage& stage) {
  if (stage.entry < 0 || stage.entry >= std::ssize(code_)) {
    return Invalid("stage ", stage.name, " starts outside the code; compile the model again");
  }
  if (!executable_.data()) {
    ASSIGN_OR_RETURN(executable_, Mapping::ForCode(code_));
    RETURN_IF_ERROR(names_.Publish({executable_.data(), code_.size()}, functions_));
  }
  if (const int64_t stride = ScratchBytes(stage); stride > scratch_stride_) {
    absl::StatusOr<Mapping> scratch = Mapping::ForData(CappedProduct(stride, pool_->size()));
    RETURN_IF_ERROR(
        WithContext(scratch.status(), "no scratch memory for ", pool_->size(), " threads"));
    scratch_ = *std::move(scratch);
    scratch_stride_ = stride;
  }
  return stage.entry;
}

int64_t CpuDevice::ScratchBytes(const Stage& stage) {
  return RoundUp(stage.scratch_bytes, kAlignment) + kSlackBytes;
}

absl::StatusOr<std::unique_ptr<Recording>> CpuDevice::Record(std::span<const Dispatch> dispatches) {
  auto recording = std::make_unique<CpuRecording>();
  for (Dispatch dispatch : dispatches) {
    dispatch.arguments.resize(std::max(dispatch.arguments.size(), kLeadingArguments));
    recording->dispatches.push_back(std::move(dispatch));
  }
  return recording;
}

absl::Status CpuDevice::Launch(Recording& recording) {
  for (const Dispatch& dispatch : static_cast<CpuRecording&>(recording).dispatches) Run(dispatch);
  return absl::OkStatus();
}

void CpuDevice::Run(const Dispatch& dispatch, int64_t first_task) {
  const auto entry = reinterpret_cast<CpuKernel>(executable_.data() + dispatch.kernel);
  const uint64_t* arguments = dispatch.arguments.data();
  // Captured by value, so that a worker finds everything in one cache line.
  pool_->Run(
      dispatch.groups,
      [entry, first_task, scratch = scratch_.data(), stride = scratch_stride_,
       bindings = reinterpret_cast<void* const*>(arguments + kLeadingArguments),
       rows = static_cast<int64_t>(arguments[0]), span = static_cast<int64_t>(arguments[1]),
       pages = std::bit_cast<std::byte* const* const*>(arguments[2])](int64_t task, int thread) {
        entry(bindings, first_task + task, scratch + thread * stride, rows, span, pages);
      });
}

}  // namespace lathe
