#include "runtime/evidence.h"

#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "runtime/probe.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

void AppendStages(std::string& key, const std::vector<Stage>& stages) {
  AppendInteger(key, stages.size());
  for (const Stage& stage : stages) {
    AppendBlock(key, stage.code);
    AppendBlock(key, Cat(stage.units, ' ', stage.rows_per_task, ' ', stage.tasks_per_group, ' ',
                         stage.threads, ' ', stage.scratch_bytes));
  }
}

std::string VerdictKey(const Kernel& kernel, const DeviceInfo& device) {
  std::string key(ApiName(device.api));
  AppendBlock(key, device.name);
  AppendBlock(key, device.driver);
  AppendStages(key, kernel.stages);
  AppendStages(key, kernel.twin);
  return key;
}

std::string RaceKey(const Kernel& kernel, const std::string& verdict_key) {
  std::string key = "race " + verdict_key;
  for (const Rival& rival : kernel.rivals) AppendStages(key, rival.stages);
  return key;
}

std::string Microseconds(double seconds) { return Cat(std::round(seconds * 1e7) / 10, " us"); }

class Examiner {
 public:
  Examiner(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights,
           SlotCache* slots, const CompileCache& verdicts)
      : program_(program),
        devices_(devices),
        weights_(weights),
        slots_(slots),
        verdicts_(verdicts),
        tallies_(devices.size()) {}

  // The launch's kernel or a faster rival, or else its twin.
  absl::StatusOr<LoadedKernel> Choose(const Phase& phase, const Launch& launch) {
    const Kernel& kernel = program_.kernels[launch.kernel];
    Device& device = devices_[kernel.device];
    Tally& tally = tallies_[kernel.device];
    if (kernel.twin.empty()) {
      ++tally.plain;
      return LoadedKernel::Load(device, kernel.stages);
    }

    // A check with full tables says nothing of how a kernel skips absent experts.
    const bool waves = slots_ != nullptr && ReadsTables(program_, launch);
    const std::string key = (waves ? "waves " : "") + VerdictKey(kernel, device.info());
    if (std::optional<LoadedKernel> winner = LoadKnownWinner(kernel, key)) {
      ++tally.agreed;
      ++tally.remembered;
      return *std::move(winner);
    }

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
      ASSIGN_OR_RETURN(verdict, probe().Compare(phase, launch, *tuned, twin));
      // Without a cache that can be written, the check is just made again.
      if (verdict.conclusive) verdicts_.PutVerdict(key, verdict.fault).IgnoreError();
    }
    if (verdict.fault.empty()) {
      ++(verdict.conclusive ? tally.agreed : tally.undecided);
      if (kernel.rivals.empty() || !verdict.conclusive) return tuned;
      return Race(phase, launch, *std::move(tuned), key);
    }
    ++tally.replaced;
    findings_.push_back({Cat("kernel ", kernel.name), "its plain twin",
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
    report.insert(report.end(), findings_.begin(), findings_.end());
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

  Probe& probe() {
    if (!probe_) probe_.emplace(program_, devices_, weights_, slots_);
    return *probe_;
  }

  void NoteWinner(const Kernel& kernel, const std::string& form, const std::string& why) {
    findings_.push_back({Cat("kernel ", kernel.name), form,
                         Cat("on ", DeviceLabel(devices_[kernel.device].info()), ' ', why)});
  }

  // Only a kernel that agreed with its twin has raced. An entry is the winner's form, and the
  // times.
  std::optional<LoadedKernel> LoadKnownWinner(const Kernel& kernel, const std::string& key) {
    if (kernel.rivals.empty()) return std::nullopt;
    Device& device = devices_[kernel.device];
    const std::optional<std::string> entry = verdicts_.GetVerdict(RaceKey(kernel, key));
    if (!entry) return std::nullopt;
    const std::string form = entry->substr(0, entry->find('\n'));
    const auto rival = std::ranges::find(kernel.rivals, form, &Rival::form);
    absl::StatusOr<LoadedKernel> winner =
        LoadedKernel::Load(device, rival == kernel.rivals.end() ? kernel.stages : rival->stages);
    if (!winner.ok()) return std::nullopt;
    NoteWinner(kernel, form, entry->substr(entry->find('\n') + 1));
    return *std::move(winner);
  }

  // A rival must give the very bits of `best`, which has agreed with the twin. So the choice
  // changes no result.
  absl::StatusOr<LoadedKernel> Race(const Phase& phase, const Launch& launch, LoadedKernel best,
                                    const std::string& key) {
    const Kernel& kernel = program_.kernels[launch.kernel];
    Device& device = devices_[kernel.device];
    ASSIGN_OR_RETURN(Probe::Trial fastest, probe().Time(phase, launch, best));
    std::string form = kernel.form;
    std::string why = Cat(form, " takes ", Microseconds(fastest.seconds));
    bool conclusive = true;
    for (const Rival& rival : kernel.rivals) {
      absl::StatusOr<LoadedKernel> loaded = LoadedKernel::Load(device, rival.stages);
      absl::StatusOr<Probe::Trial> trial = loaded.ok()
                                               ? probe().Time(phase, launch, *loaded)
                                               : absl::StatusOr<Probe::Trial>(loaded.status());
      if (IsDeviceFault(trial.status())) return trial.status();
      why += Cat(", and ", rival.form, ' ');
      if (!trial.ok()) {
        why += Cat("does not run: ", trial.status().message());
        conclusive = false;
      } else if (trial->written != fastest.written) {
        why += "gives other bits";
      } else {
        why += Microseconds(trial->seconds);
        if (trial->seconds >= fastest.seconds) continue;
        fastest.seconds = trial->seconds;
        form = rival.form;
        best = *std::move(loaded);
      }
    }
    if (conclusive) {
      verdicts_.PutVerdict(RaceKey(kernel, key), Cat(form, '\n', why)).IgnoreError();
    }
    NoteWinner(kernel, form, why);
    return best;
  }

  const Program& program_;
  DeviceSet& devices_;
  std::span<const DeviceAddress> weights_;
  SlotCache* slots_;
  const CompileCache& verdicts_;
  std::optional<Probe> probe_;
  std::vector<Tally> tallies_;  // Per device.
  std::vector<Decision> findings_;
};

}  // namespace

absl::StatusOr<TrustedKernels> LoadKernels(const Program& program, DeviceSet& devices,
                                           std::span<const DeviceAddress> weights, SlotCache* slots,
                                           const CompileCache& verdicts) {
  Examiner examiner(program, devices, weights, slots, verdicts);
  std::vector<LoadedKernel> kernels(program.kernels.size());
  for (const Phase* phase : PhasesOf(program)) {
    if (program.block.rows > 0 && phase != &program.prefill) continue;  // It never runs.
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
