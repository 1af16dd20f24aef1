// This machine's CPUs as a device. Its addresses are pointers, and each call returns when its work
// is done.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>

#include "runtime/devices/code_names.h"
#include "runtime/devices/device.h"
#include "runtime/devices/os.h"
#include "runtime/devices/thread_pool.h"

namespace lathe {

// Kernels may count on this alignment of a buffer, and on as many readable bytes after its end.
inline constexpr int64_t kAlignment = 64;
inline constexpr int64_t kSlackBytes = 4096;

inline DeviceAddress AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline std::byte* PointerTo(DeviceAddress address) { return std::bit_cast<std::byte*>(address); }

class CpuDevice final : public Device {
 public:
  // Its memory is the machine's or the container's limit, whichever is less.
  static DeviceInfo Describe();

  // Stage::entry counts from the start of `code`, which must outlive the device. It is made
  // executable by the first Load. Allocations beyond `memory` are refused, before the system kills
  // the process for them.
  static absl::StatusOr<std::unique_ptr<CpuDevice>> Open(std::string_view code, int threads,
                                                         int64_t memory = Describe().total_bytes);

  // A device for other code, with the same threads and one limit on the memory of both.
  std::unique_ptr<CpuDevice> Beside(std::string_view code) const;

  // Lets debuggers and profilers name the code's functions. Call it before the first Load.
  void Name(const Functions& functions) { functions_ = functions; }

  // From now on, refuses to hold more than it does now and these `bytes`.
  void LimitGrowth(int64_t bytes);

  // What each thread takes for a stage.
  static int64_t ScratchBytes(const Stage& stage);

  const DeviceInfo& info() const override { return *info_; }
  // The memory is zero, and costs nothing until it is touched.
  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override;
  void Free(DeviceAddress allocation) override;
  absl::Status Upload(DeviceAddress to, Bytes from) override;
  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override;
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override;
  absl::StatusOr<int64_t> Load(const Stage& stage) override;
  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> dispatches) override;
  absl::Status Launch(Recording& recording) override;
  absl::Status Wait() override { return absl::OkStatus(); }

  // Runs a dispatch now, with its tasks numbered from `first_task`.
  void Run(const Dispatch& dispatch, int64_t first_task = 0);
  ThreadPool& pool() { return *pool_; }

 private:
  struct Block {
    Mapping memory;
    int64_t bytes = 0;
  };

  std::shared_ptr<DeviceInfo> info_;
  std::string_view code_;
  Functions functions_;
  Mapping executable_;
  CodeNames names_;
  Mapping scratch_;
  int64_t scratch_stride_ = 0;
  std::unordered_map<DeviceAddress, Block> blocks_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace lathe
