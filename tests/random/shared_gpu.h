// One GPU for several engines. It loads each stage once, which is slow on a software device.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/devices/device.h"
#include "support/status.h"

namespace lathe {

class SharedGpu final : public Device {
 public:
  explicit SharedGpu(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  std::unique_ptr<Device> Share() const { return std::make_unique<SharedGpu>(*this); }

  absl::StatusOr<int64_t> Load(const Stage& stage) override {
    if (const auto known = loaded_->find(stage.name); known != loaded_->end()) return known->second;
    ASSIGN_OR_RETURN(const int64_t handle, device_->Load(stage));
    return (*loaded_)[stage.name] = handle;
  }

  const DeviceInfo& info() const override { return device_->info(); }
  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    return device_->Allocate(bytes);
  }
  void Free(DeviceAddress allocation) override { device_->Free(allocation); }
  absl::Status Upload(DeviceAddress to, Bytes from) override { return device_->Upload(to, from); }
  absl::Status Download(std::span<std::byte> to, DeviceAddress from) override {
    return device_->Download(to, from);
  }
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    return device_->Copy(to, from, bytes);
  }
  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Dispatch> dispatches) override {
    return device_->Record(dispatches);
  }
  absl::Status Launch(Recording& recording) override { return device_->Launch(recording); }
  absl::Status Wait() override { return device_->Wait(); }

 private:
  using Handles = std::map<std::string, int64_t>;  // By name, so all must be of one program.

  std::shared_ptr<Device> device_;
  std::shared_ptr<Handles> loaded_ = std::make_shared<Handles>();
};

}  // namespace lathe
