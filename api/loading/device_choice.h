// Which devices to try for a model, in what order, and why. See docs/devices.md.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/devices/device.h"

namespace lathe {

// As --device takes it: "cpu", "cuda:0" or "metal".
std::string DeviceName(const DeviceInfo& device);

// A value of --device.
struct DeviceRequest {
  static absl::StatusOr<DeviceRequest> Parse(std::string_view name);
  bool is_cpu() const { return named && api == Api::kCpu; }
  bool is_gpu() const { return api != Api::kCpu; }

  bool named = false;
  Api api = Api::kCpu;
  int index = -1;  // Negative for the best of the API's.
};

// The first spelling of a value of --prefill-mode.
absl::StatusOr<std::string> ParsePrefillMode(std::string_view name);

// What the options ask of each phase.
struct PhaseRequests {
  // Fails if they contradict each other. Looks at no device.
  static absl::StatusOr<PhaseRequests> Parse(const CompileOptions& code, const RunOptions& run);

  DeviceRequest decode;
  DeviceRequest prefill;  // The CPU, by name, with cpu-f32.
  std::string mode;
  bool prefill_wants_gpu = false;
};

struct Site {
  bool is_gpu() const { return device.api != Api::kCpu; }
  int64_t LargestWeight() const;  // In bytes. Zero is no limit.

  DeviceInfo device;
  bool named = false;  // So it is honoured, or an error.
  int64_t memory = 0;  // The most to take of a GPU. Zero is no limit.
};

// A device for each phase.
struct Route {
  std::vector<Site> Gpus() const;  // Decode's first.

  Site decode;
  Site prefill;
};

class DeviceChoice {
 public:
  // `auto` opens the drivers of only those APIs that `may_use` admits.
  static absl::StatusOr<DeviceChoice> Create(const CompileOptions& code, const RunOptions& run,
                                             absl::FunctionRef<bool(Api)> may_use);

  // The best that has not been rejected.
  const Route& route() const { return routes_.front(); }
  bool has_next() const { return routes_.size() > 1; }

  // The message, starting with the name of the route's automatically chosen device.
  std::string Blame(const absl::Status& failure) const;
  // Moves on to the next route. `fault` is false if nothing went wrong with this one.
  void Reject(const absl::Status& why, bool fault);
  // The last route's failure, with those of the routes before it.
  absl::Status WithFaults(const absl::Status& failure) const;

  // The record of the choice, for a program whose phases run on these devices of the route.
  std::vector<Decision> Explain(const DeviceInfo& decode, const DeviceInfo& prefill) const;

 private:
  std::string Chosen() const;

  PhaseRequests requests_;
  std::deque<Route> routes_;
  std::vector<Decision> unused_;
  std::string faults_;
};

}  // namespace lathe
