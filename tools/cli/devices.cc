#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/device_choice.h"
#include "runtime/devices/registry.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

Json AsJson(const DeviceInfo& device) {
  return {{"device", DeviceName(device)},
          {"name", device.name},
          {"driver", device.driver},
          {"target", device.target},
          {"software", device.software},
          {"integrated", device.integrated},
          {"total_bytes", device.total_bytes},
          {"free_bytes", device.free_bytes},
          {"unusable", device.unusable.empty() ? Json() : Json(device.unusable)}};
}

std::string Describe(const DeviceInfo& device) {
  if (!device.unusable.empty()) return Cat(device.name, ": ", device.unusable);
  if (device.api == Api::kCpu) return Cat(device.name, ", ", FormatBytes(device.total_bytes));
  return Cat(device.name, device.software ? " (software)" : "", ", ",
             FormatBytes(device.free_bytes), " free of ", FormatBytes(device.total_bytes),
             ", target ", device.target, ", driver ", device.driver);
}

class Devices : public Command {
 public:
  explicit Devices(DeviceChecker checker) : checker_(checker) {}

  void Declare(Options& options) override {
    if (checker_ == nullptr) return;
    options.push_back(
        {"--check", "", "Run kernels beside their plain twins on each device", Switch(check_)});
  }

  absl::Status Run() override {
    const DeviceList list = ListDevices();
    Json result = {{"devices", Json::array()}, {"absent", Json::array()}};
    Table table;
    std::string failed;
    for (const DeviceInfo& device : list.devices) {
      Json& entry = result["devices"].emplace_back(AsJson(device));
      table.emplace_back(DeviceName(device), Describe(device));
      if (!check_ || !device.unusable.empty()) continue;
      Notify("checking " + DeviceName(device));
      const absl::StatusOr<std::vector<Decision>> checked = checker_(device);
      const std::vector<Decision> findings = checked.value_or(
          std::vector<Decision>{{"check", "failed", Cat(checked.status().message()), true}});
      const bool passed = std::ranges::none_of(findings, &Decision::fallback);
      entry["check"] = {{"passed", passed}, {"findings", DecisionsAsJson(findings)}};
      for (const Decision& found : findings) {
        table.emplace_back("", Cat(found.what, ": ", found.choice, " (", found.why, ")"));
      }
      if (!passed) failed += " " + DeviceName(device);
    }
    for (const auto& [api, why] : list.absent) {
      result["absent"].push_back({{"api", ApiName(api)}, {"why", Cat(why.message())}});
      table.emplace_back(ApiName(api), Cat("none: ", why.message()));
    }
    RETURN_IF_ERROR(json ? PrintJson(result) : PrintTable(table));
    if (failed.empty()) return absl::OkStatus();
    return absl::FailedPreconditionError(
        Cat("the check failed on", failed, "; update the driver, or name another --device"));
  }

 private:
  DeviceChecker checker_;
  bool check_ = false;
};

}  // namespace

NamedCommand DevicesCommand(DeviceChecker checker) {
  return {"devices", "List this machine's devices", std::make_shared<Devices>(checker)};
}

}  // namespace lathe::cli
