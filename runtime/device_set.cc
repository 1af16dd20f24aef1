#include "runtime/device_set.h"

#include <algorithm>
#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

// Puts a device's label before its errors.
class LabelledDevice final : public Device {
 public:
  explicit LabelledDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  const DeviceInfo& info() const override { return device_->info(); }
  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    return Label(device_->Allocate(bytes));
  }
  void Free(DeviceAddress allocation) override { device_->Free(allocation); }
  absl::Status Upload(DeviceAddress to, Bytes from) override {
    return Label(device_->Upload(to, from));
  }
  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override {
    return Label(device_->Download(to, from));
  }
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    return Label(device_->Copy(to, from, bytes));
  }
  absl::StatusOr<int64_t> Load(const Stage& stage) override { return Label(device_->Load(stage)); }
  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> dispatches) override {
    return Label(device_->Record(dispatches));
  }
  absl::Status Launch(Recording& recording) override { return Label(device_->Launch(recording)); }
  absl::Status Wait() override { return Label(device_->Wait()); }

 private:
  absl::Status Label(const absl::Status& status) const {
    return status.ok() ? status : WithContext(status, DeviceLabel(info()));
  }
  template <typename T>
  absl::StatusOr<T> Label(absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return Label(result.status());
  }

  std::unique_ptr<Device> device_;
};

}  // namespace

std::string DeviceLabel(const DeviceInfo& info) {
  return Cat(ApiName(info.api), ':', info.index, " (", info.name, ')');
}

absl::StatusOr<std::vector<int64_t>> HostDevices(const Program& drafter, const Program& target) {
  std::vector<std::string> unused = target.gpus;
  std::vector<int64_t> numbers = {0};
  for (const std::string& gpu : drafter.gpus) {
    const auto same = std::ranges::find(unused, gpu);
    if (same == unused.end()) {
      return Invalid("the drafter has code for ", gpu, ", but the model runs on ", target.target,
                     "; compile both for the same devices");
    }
    numbers.push_back(same - unused.begin() + 1);
    same->clear();
  }
  return numbers;
}

void DeviceSet::OpenBeside(const Program& program, DeviceSet& host,
                           std::span<const int64_t> numbers) {
  devices_.push_back(host.cpu().Beside(program.code));
  cpu().Name(program.functions);
  for (const int64_t gpu : numbers.subspan(1)) devices_.push_back(host.devices_[gpu]);
}

absl::Status DeviceSet::Open(const Program& program, int threads,
                             std::vector<std::unique_ptr<Device>> gpus) {
  if (gpus.size() != program.gpus.size()) {
    return Invalid("the program for ", program.target, " uses ", program.gpus.size(),
                   " GPUs but was given ", gpus.size());
  }
  ASSIGN_OR_RETURN(std::unique_ptr<CpuDevice> cpu, CpuDevice::Open(program.code, threads));
  cpu->Name(program.functions);
  devices_.push_back(std::move(cpu));
  for (size_t i = 0; i < gpus.size(); ++i) {
    const DeviceInfo& info = gpus[i]->info();
    ASSIGN_OR_RETURN(const GpuTarget code, GpuTarget::Parse(program.gpus[i]));
    if (const auto best = GpuTarget::Parse(info.target); !best.ok() || !best->Runs(code)) {
      return absl::FailedPreconditionError(Cat(DeviceLabel(info), " cannot run code for ",
                                               code.Name(), "; compile the model for ",
                                               info.target));
    }
    devices_.push_back(std::make_unique<LabelledDevice>(std::move(gpus[i])));
  }
  return absl::OkStatus();
}

absl::Status DeviceSet::Copy(Place to, Place from, int64_t bytes) {
  Device& source = *devices_[from.device];
  Device& destination = *devices_[to.device];
  if (to.device == from.device) return source.Copy(to.address, from.address, bytes);
  if (from.device == 0)
    return destination.Upload(to.address, Bytes(PointerTo(from.address), bytes));
  if (to.device == 0) return source.Download(std::span(PointerTo(to.address), bytes), from.address);
  between_gpus_.resize(bytes);
  RETURN_IF_ERROR(source.Download(between_gpus_, from.address));
  return destination.Upload(to.address, between_gpus_);
}

absl::Status DeviceSet::Wait() {
  absl::Status status;
  for (const std::shared_ptr<Device>& device : devices_) status.Update(device->Wait());
  return status;
}

}  // namespace lathe
