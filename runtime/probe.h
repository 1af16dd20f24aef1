// Runs one launch with a kernel and then with its twin, and compares what they write. It also times
// a launch.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/kv_cache.h"
#include "runtime/verdict.h"
#include "runtime/workspace.h"

namespace lathe {

class SlotCache;

// Whether an error is the device's own, and so says nothing of the kernel that met it.
inline bool IsDeviceFault(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsResourceExhausted(status);
}

// The weights are real. Rows and caches hold noise of about unit size, or numbers that fit their
// binding's content. So no launch needs the ones before it. Streamed experts come in waves.
class Probe {
 public:
  Probe(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights,
        SlotCache* slots);

  // An error is the device's, the twin's or a read's.
  absl::StatusOr<Verdict> Compare(const Phase& phase, const Launch& launch,
                                  const LoadedKernel& kernel, const LoadedKernel& twin);

  struct Trial {
    std::string written;  // The same for two kernels just if they give the same bits.
    double seconds = 0;   // The least of some launches, with the wait for each.
  };
  absl::StatusOr<Trial> Time(const Phase& phase, const Launch& launch, const LoadedKernel& kernel);

 private:
  // Memory that the launch may touch. At each start are `rows` rows of `width` values, `stride`
  // values apart. A cache has a start in each page.
  struct Area {
    std::vector<DeviceAddress> starts;
    int64_t width = 0;
    int64_t rows = 1;
    int64_t stride = width;
    Binding::Kind kind = Binding::Kind::kRows;
    bool f16 = false;
    bool exact = false;
  };
  using Values = std::vector<float>;

  absl::Status Prepare(const Phase& phase);
  void FindAreas(const Launch& launch, int64_t device);
  Values MakeInput(const Binding& binding, int64_t rows) const;
  absl::Status Fill(Device& device, int64_t draw);
  // Calls `run` for each wave of the experts that the launch's rows now name, or else once.
  absl::Status InWaves(const Launch& launch, absl::FunctionRef<absl::Status()> run);
  absl::StatusOr<std::vector<Values>> Read(Device& device);

  const Program& program_;
  DeviceSet& devices_;
  SlotCache* slots_;
  KvCache cache_;
  Workspace workspace_;
  std::array<CachedSequence, 2> sequences_;
  std::vector<int32_t> positions_;
  std::vector<uint16_t> f16_noise_;
  std::vector<float> f32_noise_;
  std::vector<Area> filled_;
  std::vector<std::pair<DeviceAddress, Values>> inputs_;  // They replace some of the noise.
  std::vector<Area> written_;
};

}  // namespace lathe
