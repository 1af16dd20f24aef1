#include "runtime/evidence.h"

#include <optional>
#include <string>
#include <utility>

#include "runtime/probe.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

std::string VerdictKey(const Kernel& kernel, const DeviceInfo& device) {
  std::string key(ApiName(device.api));
  AppendBlock(key, device.name);
  AppendBlock(key, device.driver);
  for (const auto* stages : {&kernel.stages, &kernel.twin}) {
    AppendInteger(key, stages->size());
    for (const Stage& stage : *stages) {
      AppendBlock(key, stage.code);
      AppendBlock(key, Cat(stage.units, ' ', stage.rows_per_task, ' ', stage.tasks_per_group, ' ',
                           stage.threads, ' ', stage.scratch_bytes));
    }
  }
  return key;
}

class Examiner {
 public:
  Examiner(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights,
           const CompileCache& verdicts)
      : program_(program),
        devices_(devices),
        weights_(weights),
        verdicts_(verdicts),
        tallies_(devices.size()) {}

  // The launch's kernel, or else its twin.
  absl::StatusOr<LoadedKernel> Choose(const Phase& phase, const Launch& launch) {
    const Kernel& kernel = program_.kernels[launch.kernel];
    Device& device = devices_[kernel.device];
    Tally& tally = tallies_[kernel.device];
    if (kernel.twin.empty()) {
      ++tally.plain;
      return LoadedKernel::Load(device, kernel.stages);
    }

    const std::string key = VerdictKey(kernel, device.info());
    const std::optional<std::string> known = verdicts_.GetVerdict(key);
    Verdict verdict = {known.value_or("")};
    tally.remembered += known.has_value();
    absl::StatusOr<LoadedKernel> tuned;
    if (verdict.fault.empty()) {
      tuned = LoadedKernel::Load(device, kernel.stages);
      if (IsDeviceFault(tuned.status())) return tuned;
      // Not remembered: trying again costs little, and the cause may pass.
      if (!tuned.ok()) verdict.fault = Cat("it does not load: ", tuned.status().message());
    }
    LoadedKernel twin;
    if (!known || !verdict.fault.empty()) {
      ASSIGN_OR_RETURN(twin, LoadedKernel::Load(device, kernel.twin));
    }
    if (!known && verdict.fault.empty()) {
      if (!probe_) probe_.emplace(program_, devices_, weights_);
      ASSIGN_OR_RETURN(verdict, probe_->Compare(phase, launch, *tuned, twin));
      // Without a cache that can be written, the check is just made again.
      if (verdict.conclusive) verdicts_.PutVerdict(key, verdict.fault).IgnoreError();
    }
    if (verdict.fault.empty()) {
      ++(verdict.conclusive ? tally.agreed : tally.undecided);
      return tuned;
    }
    ++tally.replaced;
    fallbacks_.push_back({Cat("kernel ", kernel.name), "its plain twin",
                          Cat("on ", DeviceLabel(device.info()), ' ', verdict.fault), true});
    return twin;
  }

  std::vector<Decision> Report() const {
    std::vector<Decision> report;
    for (int64_t device = 1; device < devices_.size(); ++device) {
      const auto& [agreed, replaced, undecided, plain, remembered] = tallies_[device];
      report.push_back(
          {"evidence",
           Cat(agreed, " of ", agreed + replaced + undecided, " kernels agree with their twins"),
           Cat("on ", DeviceLabel(devices_[device].info()), "; ", remembered,
               " verdicts were cached, and ", plain, " plain kernels need none",
               undecided > 0 ? Cat("; ", undecided, " twins gave nothing to compare with") : "")});
    }
    report.insert(report.end(), fallbacks_.begin(), fallbacks_.end());
    return report;
  }

 private:
  struct Tally {
    int agreed = 0;
    int replaced = 0;
    int undecided = 0;
    int plain = 0;
    int remembered = 0;
  };

  const Program& program_;
  DeviceSet& devices_;
  std::span<const DeviceAddress> weights_;
  const CompileCache& verdicts_;
  std::optional<Probe> probe_;
  std::vector<Tally> tallies_;  // Per device.
  std::vector<Decision> fallbacks_;
};

}  // namespace

absl::StatusOr<TrustedKernels> LoadKernels(const Program& program, DeviceSet& devices,
                                           std::span<const DeviceAddress> weights,
                                           const CompileCache& verdicts) {
  Examiner examiner(program, devices, weights, verdicts);
  std::vector<LoadedKernel> kernels(program.kernels.size());
  for (const Phase* phase : PhasesOf(program)) {
    for (const Launch& launch : phase->launches) {
      if (!kernels[launch.kernel].stages.empty()) continue;
      absl::StatusOr<LoadedKernel> chosen = examiner.Choose(*phase, launch);
      RETURN_IF_ERROR(WithContext(chosen.status(), "kernel ", program.kernels[launch.kernel].name));
      kernels[launch.kernel] = *std::move(chosen);
    }
  }
  return TrustedKernels{std::move(kernels), examiner.Report()};
}

}  // namespace lathe
