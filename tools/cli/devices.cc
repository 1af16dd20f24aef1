#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/loading/device_choice.h"
#include "runtime/devices/registry.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"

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
  explicit Devices(DeviceChecks checks) : checks_(checks) {}

  void Declare(Options& options) override {
    if (checks_.kernels == nullptr) return;
    options.push_back({"--check", "",
                       "Run kernels beside their plain twins on each device, and measure int6",
                       Switch(check_)});
    options.push_back(MinTopsOption(min_tops_));
    options.back().needs = "--check";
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
      const absl::StatusOr<std::vector<Decision>> checked = checks_.kernels(device);
      const std::vector<Decision> findings = checked.value_or(
          std::vector<Decision>{{"check", "failed", Cat(checked.status().message()), true}});
      const bool passed = std::ranges::none_of(findings, &Decision::fallback);
      entry["check"] = {{"passed", passed}, {"findings", DecisionsAsJson(findings)}};
      for (const Decision& found : findings) {
        table.emplace_back("", Cat(found.what, ": ", found.choice, " (", found.why, ")"));
      }
      if (device.api == Api::kCuda) table.emplace_back("", ReportInt6(device, entry));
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
  // Adds to the device's entry, and returns the same in words. A closed gate is no failure.
  std::string ReportInt6(const DeviceInfo& device, Json& entry) const {
    // A measurement that fails is written too, so that it replaces one that passed.
    const absl::StatusOr<Int6Measurement> measured = checks_.int6(device);
    const Int6Measurement measurement = measured.value_or(
        Int6Measurement{.emulated = device.emulated, .note = Cat(measured.status().message())});
    const Json report = Int6Report(device, measurement);
    const absl::Status gate = JudgeInt6Report(report, device, kInt6Kernel, min_tops_);
    const absl::StatusOr<std::filesystem::path> path = CacheInt6Report(device, report);
    if (!path.ok()) Notify(Cat("the int6 report is not cached: ", path.status().message()));
    entry["int6_report"] = report;
    entry["int6_report_path"] = path.ok() ? Json(path->string()) : Json();
    entry["int6_gate"] = {{"open", gate.ok()},
                          {"why", gate.ok() ? Json() : Json(Cat(gate.message()))}};
    const double rate = report["metrics"]["avg_hardware_imma_tops"];
    return Cat("int6 report: ",
               gate.ok() ? Cat("passes (", rate, " TOPS") : Cat("does not pass (", gate.message()),
               measurement.note.empty() ? "" : "; ", measurement.note, ")",
               path.ok() ? Cat(", in ", *path) : "");
  }

  DeviceChecks checks_;
  double min_tops_ = RunOptions().min_tops;
  bool check_ = false;
};

}  // namespace

NamedCommand DevicesCommand(DeviceChecks checks) {
  return {"devices", "List this machine's devices", std::make_shared<Devices>(checks)};
}

}  // namespace lathe::cli
