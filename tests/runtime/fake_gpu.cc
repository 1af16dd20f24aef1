#include "tests/runtime/fake_gpu.h"

#include <gtest/gtest.h>

#include <cstring>

#include "runtime/devices/cpu_device.h"
#include "support/arithmetic.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

struct FakeRecording final : Recording {
  FakeRecording(GpuBench& bench, std::span<const Dispatch> list)
      : bench(bench), dispatches(list.begin(), list.end()) {
    ++bench.recordings;
  }
  ~FakeRecording() override { --bench.recordings; }

  GpuBench& bench;
  std::vector<Dispatch> dispatches;
};

class FakeGpu final : public Device {
 public:
  explicit FakeGpu(GpuBench& bench) : bench_(bench) {}
  ~FakeGpu() override { EXPECT_TRUE(blocks_.empty()); }

  const DeviceInfo& info() const override { return bench_.info; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    RETURN_IF_ERROR(Call("Allocate"));
    if (bytes > info().max_allocation) return absl::ResourceExhaustedError("too large");
    ASSIGN_OR_RETURN(Mapping memory, Mapping::ForData(bytes));
    std::memset(memory.data(), 0xFF, bytes);
    const DeviceAddress address = AddressOf(memory.data());
    blocks_[address] = {std::move(memory), bytes};
    return address;
  }
  void Free(DeviceAddress allocation) override {
    EXPECT_EQ(bench_.recordings, 0) << "a recording may still use it";
    EXPECT_EQ(blocks_.erase(allocation), 1U);
  }

  absl::Status Upload(DeviceAddress to, Bytes from) override {
    RETURN_IF_ERROR(Call("Upload"));
    bench_.uploaded += std::ssize(from);
    std::memcpy(Own(to, std::ssize(from)), from.data(), from.size());
    return absl::OkStatus();
  }
  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override {
    RETURN_IF_ERROR(Call("Download"));
    bench_.downloaded += std::ssize(to);
    std::memcpy(to.data(), Own(from, std::ssize(to)), to.size());
    return absl::OkStatus();
  }
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    RETURN_IF_ERROR(Call("Copy"));
    EXPECT_TRUE(to + bytes <= from || from + bytes <= to);
    std::memcpy(Own(to, bytes), Own(from, bytes), bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> Load(const Stage& stage) override {
    RETURN_IF_ERROR(Call("Load " + stage.name));
    return RecordReader(stage.code).TakeInteger();
  }
  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> list) override {
    RETURN_IF_ERROR(Call("Record"));
    return std::make_unique<FakeRecording>(bench_, list);
  }
  absl::Status Launch(Recording& recording) override {
    RETURN_IF_ERROR(Call("Launch"));
    for (const Dispatch& dispatch : static_cast<FakeRecording&>(recording).dispatches)
      Run(dispatch);
    return absl::OkStatus();
  }
  absl::Status Wait() override { return Call("Wait"); }

 private:
  absl::Status Call(const std::string& name) {
    ++bench_.calls[name];
    return bench_.fault ? bench_.fault(name) : absl::OkStatus();
  }

  std::byte* Own(DeviceAddress address, int64_t bytes) const {
    auto after = blocks_.upper_bound(address);
    EXPECT_TRUE(after != blocks_.begin() &&
                address + bytes <= std::prev(after)->first + std::prev(after)->second.second);
    EXPECT_EQ((address | bytes) % 4, 0U);
    return PointerTo(address);
  }

  void Run(const Dispatch& dispatch) const {
    const auto rows = static_cast<int64_t>(dispatch.arguments[0]);
    const auto span = static_cast<int64_t>(dispatch.arguments[1]);
    EXPECT_EQ(dispatch.groups, CeilDiv(rows, 2));
    EXPECT_EQ(dispatch.work, 100 + span);
    for (const uint64_t argument : dispatch.arguments) {
      if (argument >> 32) Own(argument, kSlackBytes);
    }
    const auto pages = std::bit_cast<std::byte* const* const*>(dispatch.arguments[2]);
    for (int64_t row = 0; row < rows; ++row) {
      Own(std::bit_cast<DeviceAddress>(pages[row]), span / kPagePositions * 8);
      // A device that holds no cache has no pages.
      for (int64_t i = 0; pages[row][0] && i < span / kPagePositions; ++i) {
        Own(AddressOf(pages[row][i]), 4);
      }
      alignas(kAlignment) uint32_t scratch = 0;
      std::bit_cast<CpuKernel>(dispatch.kernel)(
          reinterpret_cast<void* const*>(&dispatch.arguments[3]), row, &scratch, rows, span, pages);
    }
  }

  GpuBench& bench_;
  std::map<DeviceAddress, std::pair<Mapping, int64_t>> blocks_;
};

}  // namespace

std::vector<std::unique_ptr<Device>> FakeGpus(std::span<GpuBench> benches) {
  std::vector<std::unique_ptr<Device>> gpus;
  for (GpuBench& bench : benches) gpus.push_back(std::make_unique<FakeGpu>(bench));
  return gpus;
}

Stage FakeStage(std::string name, CpuKernel function) {
  Stage stage = {.name = std::move(name),
                 .threads = 64,
                 .tasks_per_group = 2,
                 .work = 100,
                 .work_per_position = 1};
  AppendInteger(stage.code, reinterpret_cast<uintptr_t>(function));
  return stage;
}

}  // namespace lathe
